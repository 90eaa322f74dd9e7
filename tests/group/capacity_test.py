"""Long prompts, and models or caches that do not fit."""

import json
import math
import re

import pytest
from grpc import StatusCode

from tests.support.checkpoint import CONFIG, random_prompt
from tests.support.client import endless, failure, values
from tests.support.program import LEAN_SANITIZER, Group, error_line, lockstep, resident_mib
from tests.support.reference import Reference


def serve(*arguments):
    return lockstep("serve", "--device", "cpu", "--listen", "127.0.0.1:0", *arguments)


def test_a_prompt_of_128k_tokens(long_model):
    prompt = random_prompt(128 * 1024)
    message = endless(prompt, max_tokens=4, logprobs=True)
    with Group(long_model, max_batch=1, prefill_tokens=4096) as group:
        first, again = group.client.run(message), group.client.run(message)
    assert (again.ids, again.usage.cached_tokens) == (first.ids, len(prompt) - 16)
    # The window hides all but the end, and fp32 angles are coarse this far out.
    expected = Reference(long_model).score(prompt[-32:] + first.ids)[-4:]
    assert values(first.logprobs) == pytest.approx(expected, abs=0.02)


def test_scoring_keeps_few_logits_at_a_time(long_model):
    prompt = random_prompt(1500)
    all_logits_mib = len(prompt) * 20000 * 4 / 2**20
    with Group(long_model, LEAN_SANITIZER, max_batch=1, prefill_tokens=2048) as group:
        before_mib = resident_mib(group.process.pid)
        completion = group.client.generate(prompt, score_only=True, prompt_logprobs=True)
        assert resident_mib(group.process.pid) - before_mib < all_logits_mib / 3
    assert [entry.id for entry in completion.prompt_logprobs] == prompt[1:]


def test_the_context_is_lowered_to_the_cache(model):
    with Group(model, kv_tokens=128) as group:
        assert "lowered from 1024 to 128" in group.log()
        assert group.client.status().max_context == 128
        assert len(group.client.run(endless()).ids) == 127
        assert failure(group.client.run, endless(max_tokens=128))[0] == StatusCode.INVALID_ARGUMENT


def test_a_model_that_cannot_fit_is_refused_with_the_tp_that_would(tmp_path):
    def refusal(**shape):
        heads = {"num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 128}
        (tmp_path / "config.json").write_text(json.dumps(CONFIG | heads | shape))
        return error_line(serve("--model", tmp_path, "--random-weights"), 2)

    line = refusal(hidden_size=32768, intermediate_size=1 << 19, num_hidden_layers=1000)
    assert "no --tp would fit" in line
    free_gib = float(re.search(r"([\d.]+) GiB free", line)[1])
    # A layer of this shape takes 1 GiB.
    line = refusal(hidden_size=8192, num_hidden_layers=math.ceil(2.5 * free_gib))
    assert int(re.search(r"--tp (\d+) would fit", line)[1]) >= 3


def test_a_cache_that_cannot_fit_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 64}))
    result = serve("--model", tmp_path, "--random-weights", "--tp", 2, "--kv-tokens", 10**9)
    assert "--kv-tokens" in error_line(result, 2)
