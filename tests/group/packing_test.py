"""Packed weights take fewer bytes, and give the very same logprobs."""

import json
import re

import pytest

from tests.support.architectures import heads
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import values
from tests.support.program import Group, lockstep
from tests.support.shapes import SHAPES, write_config

SHAPE = {**heads(6, 3, 44), "hidden_size": 504, "intermediate_size": 976, "num_hidden_layers": 1}


def run(model, tp, packing):
    """The logprobs, the bytes held, and each rank's counts of packed and plain matrices."""
    with Group(model, tp=tp, pack_weights=packing, max_batch=1, kv_tokens=64) as group:
        reply = group.client.generate(
            random_prompt(9), max_tokens=3, temperature=0, logprobs=True, prompt_logprobs=True
        )
        held = [rank.weight_bytes for rank in group.client.status().ranks]
        counts = sorted(re.findall(r"packed (\d+) matrices.* left (\d+) plain", group.log()))
    return list(values(reply.prompt_logprobs + reply.logprobs)), held, counts


@pytest.mark.parametrize(("tp", "tied"), [(1, False), (4, False), (3, True)])
def test_packing_changes_no_bit(tp, tied, tmp_path):
    config = SHAPE | {"attention_bias": True, "tie_word_embeddings": tied}
    model = write_checkpoint(tmp_path, torch_dtype="bfloat16", **config)
    logprobs, held, counts = run(model, tp, "on")
    plain_logprobs, plain_held, plain_counts = run(model, tp, "off")
    assert logprobs == plain_logprobs
    assert (counts, plain_counts) == ([("5", "0")] * tp, [])
    assert sum(held) < 0.9 * sum(plain_held)
    options = ["--tp", tp, "--device", "cpu", "--pack-weights", "on", "--json"]
    plan = json.loads(lockstep("plan", "--model", model, *options).stdout)
    assert held == [rank["weight_bytes"] for rank in plan["ranks"]]


def test_a_pruned_matrix_stays_plain_on_the_rank_that_has_it(tmp_path):
    def prune(weights):
        weights["model.layers.0.mlp.up_proj.weight"][-1, ::2] = 0

    model = write_checkpoint(tmp_path, prune, torch_dtype="bfloat16", **SHAPE)
    logprobs, _, counts = run(model, 2, "on")
    assert counts == [("4", "1"), ("5", "0")]
    assert logprobs == run(model, 2, "off")[0]


def test_only_bf16_packs(tmp_path):
    model = write_checkpoint(tmp_path, torch_dtype="float16")
    assert run(model, 1, "on")[:2] == run(model, 1, "off")[:2]


def test_a_plan_for_a_gpu_assumes_that_every_matrix_packs(tmp_path):
    def gigabytes(*options):
        command = ["plan", "--model", tmp_path, "--gpu-memory", "80G", "--json", *options]
        return json.loads(lockstep(*command).stdout)["ranks"][0]["weight_bytes"] / 1e9

    write_config(tmp_path, SHAPES["8B"])
    assert 12.3 < gigabytes() < 12.6
    assert gigabytes("--pack-weights", "off") == pytest.approx(16.06, abs=0.01)
