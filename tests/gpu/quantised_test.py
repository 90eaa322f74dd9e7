"""Quantised checkpoints get the logprobs of their values on the GPU, as closely as bf16 allows."""

import json

import numpy as np
import pytest

from tests.support.architectures import heads
from tests.support.checkpoint import write_checkpoint
from tests.support.client import values
from tests.support.program import public_data
from tests.support.quantised import PUBLISHED, write_quantised
from tests.support.reference import Reference, root_mean_square
from tests.support.tensors import round_to_bf16

# Heads cut through groups.
SHAPE = {**heads(5, 5, 40), "hidden_size": 256, "intermediate_size": 640}
LAYER_OF_THE_8B = {**heads(32, 8, 128), "hidden_size": 4096, "intermediate_size": 14336}
SIZES = ["hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size", "head_dim"]
SIZES += ["num_attention_heads", "num_key_value_heads"]


def error_of_bf16(config, ids, folder):
    """In a plain model that is as large, and whose weights are."""

    def draw(weights):
        random = np.random.default_rng(0)
        for name, array in weights.items():
            drawn = random.normal(0, config["initializer_range"], array.shape)
            weights[name] = round_to_bf16(drawn if array.ndim == 2 else np.ones(array.shape))

    plain = write_checkpoint(folder, draw, **{size: config[size] for size in SIZES})
    exact = Reference(plain, np.float32).score(ids)
    return root_mean_square(Reference(plain, np.float32, round_to_bf16).score(ids) - exact)


@pytest.mark.parametrize(("name", "tp"), zip(PUBLISHED, [1, 2, 3] * 3, strict=False))
def test_what_the_real_tools_wrote(name, tp, start_group, report, tmp_path):
    model = public_data("quantised") / name
    expected = json.loads((model / "expected.json").read_text())
    with start_group(model, tp, max_batch=1, prefill_tokens=32, kv_tokens=64) as group:
        reply = group.client.generate(expected["ids"], max_tokens=1, prompt_logprobs=True)
    ours = root_mean_square(values(reply.prompt_logprobs) - np.array(expected["logprobs"][1:]))
    config = json.loads((model / "config.json").read_text())
    yardstick = error_of_bf16(config, expected["ids"], tmp_path)
    report(f"{name}, --tp {tp}: rms logprob error {ours:.4f}, numpy in bf16 {yardstick:.4f}")
    assert ours <= 2 * yardstick


@pytest.mark.parametrize(("scheme", "tp"), [("awq", 1), ("gptq", 3), ("fp8 by blocks", 2)])
def test_agrees_with_the_reference(scheme, tp, logprob_errors, tmp_path):
    model, twin = write_quantised(tmp_path, scheme, **SHAPE)
    ours, yardstick = logprob_errors(scheme, model, twin, tp)
    assert ours <= 2 * yardstick


@pytest.mark.parametrize("scheme", ["compressed int4", "fp8 by blocks"])
def test_a_full_width_layer(scheme, device, logprob_errors, tmp_path):
    shape = LAYER_OF_THE_8B if device == "cuda" else SHAPE
    model, twin = write_quantised(tmp_path, scheme, num_hidden_layers=1, **shape)
    for tp in (2, 3):
        ours, yardstick = logprob_errors(f"{scheme}, full width", model, twin, tp)
        assert ours <= 2 * yardstick
