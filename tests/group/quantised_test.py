"""Quantised checkpoints give the logprobs of the values that they stand for, split any way."""

import json

import numpy as np
import pytest

from tests.support import tensors
from tests.support.architectures import heads
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.program import Group, error_line, lockstep, prompt_logprobs, public_data
from tests.support.quantised import PUBLISHED, SCHEMES, round_to_e4m3, write_quantised
from tests.support.reference import Reference, root_mean_square

# Heads cut through groups and blocks, and the last of each is short.
SHAPE = {**heads(5, 5, 40), "hidden_size": 136, "intermediate_size": 328, "num_hidden_layers": 1}
PROMPT = random_prompt(24)
DOWN = "model.layers.0.mlp.down_proj."


@pytest.mark.parametrize("name", PUBLISHED)
def test_what_the_real_tools_wrote(name):
    model = public_data("quantised") / name
    expected = json.loads((model / "expected.json").read_text())
    for tp in (1, 2, 3):
        logprobs = prompt_logprobs(model, expected["ids"], tp=tp)
        assert logprobs == pytest.approx(expected["logprobs"][1:], abs=1e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_layout_on_uneven_shards(scheme, tmp_path):
    model, twin = write_quantised(tmp_path, scheme, **SHAPE)
    expected = Reference(twin).score(PROMPT)
    assert prompt_logprobs(model, PROMPT, tp=3) == pytest.approx(expected, abs=2e-4)


def test_the_tensors_decide_which_matrices_are_quantised(tmp_path):
    def chosen(name):
        return "mlp" in name or "lm_head" in name

    model, twin = write_quantised(tmp_path, "gptq", chosen=chosen, vocab_size=304, **SHAPE)
    logprobs = prompt_logprobs(model, PROMPT, tp=4, pack_weights="on")
    assert logprobs == pytest.approx(Reference(twin).score(PROMPT), abs=2e-4)


def test_what_changes_no_weight_is_passed_over(tmp_path):
    def add_activation_scale(stored):
        stored[DOWN + "activation_scale"] = ("F32", np.array(0.5))

    model, twin = write_quantised(
        tmp_path, "compressed fp8 by blocks", add_activation_scale, **SHAPE
    )
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"]["sparsity_config"] = {"format": "dense", "global_sparsity": 0.14}
    (model / "config.json").write_text(json.dumps(config))
    assert prompt_logprobs(model, PROMPT) == pytest.approx(Reference(twin).score(PROMPT), abs=2e-4)


def test_a_fused_projection(tmp_path):
    def fuse(weights):
        for fused, parts in {"qkv": ["q", "k", "v"], "gate_up": ["gate", "up"]}.items():
            name = f"model.layers.0.{'mlp' if 'up' in parts else 'self_attn'}.%s_proj.weight"
            weights[name % fused] = np.vstack([weights.pop(name % part) for part in parts])

    phi = {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"]}
    model, twin = write_quantised(tmp_path, "fp8 by blocks", prepare=fuse, **SHAPE | phi)
    expected = prompt_logprobs(twin, PROMPT)
    assert prompt_logprobs(model, PROMPT, tp=2) == pytest.approx(expected, abs=2e-4)


def change(name, how):
    def edit(stored):
        stored[DOWN + name] = how(*stored[DOWN + name])

    return edit


def drop(name):
    return lambda stored: stored.pop(DOWN + name)


def last_is(value):
    return lambda dtype, array: (dtype, np.append(array.flat[:-1], value).reshape(array.shape))


def leave_keys_plain(stored):
    del stored["model.layers.0.self_attn.k_proj.weight_scale"]
    stored["model.layers.0.self_attn.k_proj.weight"] = ("BF16", np.ones((200, 136)))


@pytest.mark.parametrize(
    ("scheme", "edit", "cause"),
    [
        ("awq", drop("scales"), f"scales of tensor {DOWN}qweight are missing"),
        ("awq", drop("qzeros"), f"zero points of tensor {DOWN}qweight are missing"),
        ("awq", drop("qweight"), f"{DOWN}scales is there, but its quantised weight is missing"),
        ("awq", change("scales", lambda d, a: (d, a[1:])), f"{DOWN}scales has shape 5 x 136"),
        ("awq", change("qzeros", lambda d, a: (d, a.T)), f"{DOWN}qzeros has shape"),
        ("awq", change("scales", last_is(np.inf)), f"{DOWN}scales has a scale that is not finite"),
        ("gptq", change("g_idx", last_is(0)), f"{DOWN}g_idx reorders the columns"),
        ("gptq", change("qweight", lambda d, a: (d, np.r_[a, a])), f"{DOWN}qweight has shape"),
        ("compressed int4", drop("weight_zero_point"), "zero points"),
        ("fbgemm", change("weight_scale", last_is(np.nan)), "not finite"),
        ("fbgemm", change("weight_scale", lambda _, a: ("U8", a)), "dtype U8"),
        ("fbgemm", change("weight", lambda _, a: ("I8", a)), f"{DOWN}weight has dtype I8"),
        ("fbgemm", change("weight", lambda _, a: ("BF16", a)), f"{DOWN}weight is not quantised"),
        ("fbgemm", leave_keys_plain, "k_proj.weight is not, but they must be alike"),
        ("fp8 by blocks", change("weight_scale_inv", lambda d, a: (d, a[:1, :1])), "shape 1 x 1"),
    ],
)
def test_faulty_tensors_are_refused_by_name(scheme, edit, cause, tmp_path):
    model, _ = write_quantised(tmp_path, scheme, edit, **SHAPE)
    assert cause in refusal(model)


def refusal(model, *options):
    return error_line(lockstep("generate", "--model", model, "--prompt", "a", *options), 2)


@pytest.mark.parametrize("scheme", ["fbgemm", "awq"])
def test_codes_that_no_config_explains_are_refused(scheme, tmp_path):
    model, twin = write_quantised(tmp_path, scheme, **SHAPE)
    assert "not yet quantised" in refusal(
        model, "--quantization", "int4" if "fb" in scheme else "fp8"
    )
    (model / "config.json").write_text((twin / "config.json").read_text())
    assert "quantization_config" in refusal(model)


def round_to_fp8(matrix):
    return round_to_e4m3(matrix, np.abs(matrix).max(1, keepdims=True) / 448)


def round_to_int4(matrix):
    rounded = []
    for group in np.split(matrix, range(128, matrix.shape[1], 128), axis=1):
        low = np.minimum(group.min(1, keepdims=True), 0)
        scales = tensors.round_to_bf16(np.maximum(group.max(1, keepdims=True), 0) / 15 - low / 15)
        zeros = np.minimum(np.floor(-low / scales + 0.5), 15)
        rounded.append((np.clip(np.floor(group / scales + zeros + 0.5), 0, 15) - zeros) * scales)
    return np.hstack(rounded)


@pytest.mark.parametrize(("kind", "rounding"), [("fp8", round_to_fp8), ("int4", round_to_int4)])
def test_rounding_while_loading_gives_the_same_values_at_any_tp(kind, rounding, tmp_path):
    model = write_checkpoint(tmp_path, **SHAPE)
    reference = Reference(model)
    exact = reference.score(PROMPT)
    for name in (name for name in reference.weights if "_proj" in name):
        reference.weights[name] = rounding(reference.weights[name].astype(np.float32))
    expected = reference.score(PROMPT)
    assert root_mean_square(expected - exact) > 0.01
    for tp in (1, 3):
        logprobs = prompt_logprobs(model, PROMPT, tp=tp, quantization=kind)
        assert logprobs == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("scheme", "options"),
    [("awq", {}), ("fp8 by blocks", {"random_weights": True}), (None, {"quantization": "int4"})],
)
def test_the_plan_knows_the_bytes_that_are_held(scheme, options, tmp_path):
    plain = write_checkpoint(tmp_path / "plain", torch_dtype="bfloat16", **SHAPE)
    model = write_quantised(tmp_path, scheme, **SHAPE)[0] if scheme else plain
    with Group(model, tp=2, **options) as group:
        held = [rank.weight_bytes for rank in group.client.status().ranks]
        assert ("which is lossy" in group.log()) == (not scheme)
    assert held == planned_bytes(model, *([] if scheme else ["--quantization", "int4"]))
    assert sum(held) < 0.85 * sum(planned_bytes(plain))


def planned_bytes(model, *options):
    result = lockstep("plan", "--model", model, "--device", "cpu", "--tp", 2, "--json", *options)
    return [rank["weight_bytes"] for rank in json.loads(result.stdout)["ranks"]]
