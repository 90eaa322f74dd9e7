"""Each family and kind of RoPE gets transformers' logprobs on the GPU, within bf16 error."""

import pytest

from tests.support.checkpoint import random_prompt
from tests.support.client import values
from tests.support.reference import root_mean_square

families = pytest.importorskip("tests.support.families", reason="this needs transformers")


@pytest.mark.parametrize("name", families.FAMILIES)
def test_agrees_with_transformers(name, start_group, report, tmp_path):
    model, prompt = families.write_family(tmp_path, name, "bfloat16", 64), random_prompt(75)
    exact, rounded = families.load_peer(model), families.load_peer(model, "bfloat16")
    family = families.FAMILIES[name]
    options = {"max_batch": 1, "prefill_tokens": 32, "kv_tokens": 256, **family.options}
    for tp in (1, family.uneven_tp):
        with start_group(model, tp, **options) as group:
            completion = group.client.generate(
                prompt, max_tokens=60, ignore_eos=True, logprobs=True, prompt_logprobs=True, seed=1
            )
        ids = prompt + completion.ids
        truth = families.peer_scores(exact, ids)
        ours = root_mean_square(values(completion.prompt_logprobs + completion.logprobs) - truth)
        theirs = root_mean_square(families.peer_scores(rounded, ids) - truth)
        report(f"{name}, --tp {tp}: rms logprob error {ours:.4f}, theirs in bf16 {theirs:.4f}")
        assert ours <= 2 * theirs
