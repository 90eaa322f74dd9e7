"""The FP8 cache rounds keys and values as the reference does, with the checkpoint's scales."""

import json

import numpy as np
import pytest

from tests.support.checkpoint import random_prompt
from tests.support.client import values
from tests.support.program import Group, error_line, lockstep
from tests.support.quantised import round_to_e4m3, write_quantised
from tests.support.reference import Reference, root_mean_square

# Small enough for some keys to saturate, and large enough for values to be subnormal.
KEY_SCALE, VALUE_SCALE = 0.007, 50.0
SPELLINGS = {
    "none": ({}, 1, 1),
    "beside the projections": (
        {"k_scale": KEY_SCALE, "v_scale": VALUE_SCALE},
        KEY_SCALE,
        VALUE_SCALE,
    ),
    "within them": (
        {"k_proj.k_scale": KEY_SCALE, "v_proj.v_scale": VALUE_SCALE},
        KEY_SCALE,
        VALUE_SCALE,
    ),
    "one for both": ({"kv_scale": KEY_SCALE}, KEY_SCALE, KEY_SCALE),
}


def write_with_scales(folder, scales):
    """Only the second layer has them."""

    def add(stored):
        for name, scale in scales.items():
            stored[f"model.layers.1.self_attn.{name}"] = ("F32", np.array(scale))

    return write_quantised(folder, "fbgemm", add)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_prefill_decode_and_a_reused_prefix(spelling, tmp_path):
    stored, key_scale, value_scale = SPELLINGS[spelling]
    model, twin = write_with_scales(tmp_path, stored)
    prompt, asked = random_prompt(40), {"max_tokens": 8, "temperature": 0, "logprobs": True}
    with Group(model, tp=3, prefill_tokens=16, kv_cache_dtype="fp8") as group:
        first = group.client.generate(prompt, prompt_logprobs=True, ignore_eos=True, **asked)
        again = group.client.generate(prompt, ignore_eos=True, **asked)
        assert "KV cache to fp8, which is lossy" in group.log()
    assert again.usage.cached_tokens == 32
    assert values(again.logprobs) == values(first.logprobs)

    reference, ids = Reference(twin), prompt + first.ids
    exact = reference.score(ids)
    reference.cache = lambda layer, keys, values: (
        round_to_e4m3(keys, key_scale if layer else 1),
        round_to_e4m3(values, value_scale if layer else 1),
    )
    expected = reference.score(ids)
    # fp32 may put a value on the other side of a tie, so a little of the rounding's error is left.
    error = root_mean_square(values(first.prompt_logprobs + first.logprobs) - expected)
    assert error < root_mean_square(exact - expected) / 20


@pytest.mark.parametrize(
    ("scale", "cause"),
    [(0.0, "above zero"), (np.nan, "finite"), ([1.0, 2.0], "one scale for the whole layer")],
)
def test_a_faulty_scale_is_refused_where_it_would_be_used(scale, cause, tmp_path):
    model, _ = write_with_scales(tmp_path, {"v_scale": scale})
    command = ["generate", "--model", model, "--device", "cpu", "--prompt", "a", "--max-tokens", 1]
    result = lockstep(*command, "--kv-cache-dtype", "fp8", "--log-level", "error")
    assert "self_attn.v_scale must be" in error_line(result, 2) and cause in result.stderr
    assert lockstep(*command).returncode == 0


@pytest.mark.parametrize(("device", "ratio"), [("--device=cpu", 4), ("--gpu-memory=80G", 2)])
def test_it_takes_a_byte_a_value(device, ratio, model):
    def kv_bytes(dtype):
        options = [device, "--kv-tokens", 1024, "--kv-cache-dtype", dtype, "--json"]
        return json.loads(lockstep("plan", "--model", model, *options).stdout)["ranks"][0][
            "kv_bytes"
        ]

    assert kv_bytes("auto") == ratio * kv_bytes("fp8")
