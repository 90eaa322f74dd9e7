"""Each kind of checkpoint, split any way, gets the reference's logprobs in prefill and decode."""

import numpy as np
import pytest

from tests.support import tensors
from tests.support.architectures import CASES, heads
from tests.support.checkpoint import ignore_context, random_prompt, write_checkpoint
from tests.support.client import request, values
from tests.support.program import Group
from tests.support.reference import Reference

TOLERANCE = 2e-4


def assert_agrees(model, tp):
    prompt, reference = random_prompt(75), Reference(model)
    with Group(model, tp=tp, max_batch=2, prefill_tokens=32) as group:
        completion = group.client.generate(
            prompt,
            max_tokens=20,
            temperature=0,
            ignore_eos=True,
            logprobs=True,
            prompt_logprobs=True,
        )
    logprobs = values(completion.prompt_logprobs + completion.logprobs)
    assert logprobs == pytest.approx(reference.score(prompt + completion.ids), abs=TOLERANCE)
    assert reference.shortfalls(prompt, completion.ids).max() < TOLERANCE


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_reference(case, tmp_path):
    tp, changes = CASES[case]
    assert_agrees(write_checkpoint(tmp_path, **changes), tp)


def test_needless_tensors_and_files_are_ignored(tmp_path):
    def add_needless(weights):
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
        weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)

    write_checkpoint(tmp_path, edit=add_needless, file_count=2, tie_word_embeddings=True)
    decoy = {"model.norm.weight": np.zeros(64, np.float32)}
    tensors.save(tmp_path / "consolidated.safetensors", decoy, "float32")
    assert_agrees(tmp_path, 2)


@pytest.mark.parametrize("vocab_size", [261, 32001])
def test_no_padded_id_is_sampled(vocab_size, tmp_path):
    def sink_real_logits(weights):
        ignore_context(weights)
        weights["lm_head.weight"] -= 1

    shape = {**heads(8, 4, 8), "num_hidden_layers": 1, "vocab_size": vocab_size}
    model = write_checkpoint(tmp_path, edit=sink_real_logits, **shape)
    expected = Reference(model).logprobs([0])[0]
    with Group(model, tp=8, max_batch=2) as group:
        for sampling in ({"temperature": 0}, {"temperature": 5}, {"top_logprobs": 20}):
            message = request([0], max_tokens=10, ignore_eos=True, logprobs=True, **sampling)
            for entry in group.client.run(message).logprobs:
                for token in (entry, *entry.top):
                    assert token.id < vocab_size
                    assert token.logprob == pytest.approx(expected[token.id], abs=TOLERANCE)


def test_each_rank_holds_only_its_shard(tmp_path):
    model = write_checkpoint(tmp_path, intermediate_size=4096)
    weight_bytes = {}
    for tp in (1, 4):
        with Group(model, tp=tp) as group:
            weight_bytes[tp] = max(rank.weight_bytes for rank in group.client.status().ranks)
    assert 0.25 <= weight_bytes[4] / weight_bytes[1] < 0.3
