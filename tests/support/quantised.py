"""Writes a checkpoint with random codes in each tool's layout, and its twin in fp32 values."""

import json
from dataclasses import dataclass

import numpy as np

from tests.support import tensors
from tests.support.checkpoint import write_checkpoint

_CODES = np.arange(127)
E4M3 = np.ldexp(_CODES % 8 + 8 * (_CODES >= 8), np.maximum(_CODES // 8, 1) - 10)
# Of the public data, which the real tools wrote.
PUBLISHED = [
    *["awq", "gptq", "gptq-v2-asymmetric", "ct-int4-asymmetric"],
    *["ct-fp8-channel", "ct-fp8-tensor-kv", "fp8-block", "modelopt-fp8"],
]


def round_to_e4m3(array, scale):
    units = np.clip(array / scale, -448, 448)
    steps = np.ldexp(1.0, np.maximum(np.frexp(units)[1], -5) - 4)
    return np.rint(units / steps) * steps * scale


def pack(nibbles, order=(0, 1, 2, 3, 4, 5, 6, 7)):
    """Along the last axis, which is padded to whole words."""
    padded = np.pad(nibbles, [(0, 0), (0, -nibbles.shape[1] % 8)]).astype(np.uint32)
    eights = padded.reshape(len(nibbles), -1, 8)[..., list(order)]
    return (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32)


def awq(codes, zeros, scales, _):
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    words = {"qweight": pack(codes.T, order), "qzeros": pack(zeros.T, order)}
    return {name: ("I32", array) for name, array in words.items()} | {"scales": ("F16", scales.T)}


def gptq_v2(codes, zeros, scales, group):
    return {
        "qweight": ("I32", pack(codes).T),
        "qzeros": ("I32", pack(zeros.T)),
        "scales": ("F16", scales.T),
        "g_idx": ("I32", np.arange(codes.shape[1]) // group),
    }


def gptq(codes, zeros, scales, group):
    return gptq_v2(codes, zeros, scales, group) | {
        "qzeros": ("I32", pack(zeros.T) - np.uint32(0x11111111)),
        "bias": ("F16", np.zeros(len(codes))),
    }


def compressed_symmetric(codes, _zeros, scales, _):
    return {"weight_packed": ("I32", pack(codes)), "weight_scale": ("F32", scales)}


def compressed(codes, zeros, scales, group):
    stored_zeros = {"weight_zero_point": ("I32", pack(zeros.T).T)}
    return compressed_symmetric(codes, zeros, scales, group) | stored_zeros


def fp8(suffix, shape=None):
    def store(codes, _zeros, scales, _):
        shaped = scales if shape is None else scales.reshape(shape)
        return {"weight": ("F8_E4M3", codes), suffix: ("F32", shaped)}

    return store


def compressed_config(storage, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": storage, "config_groups": groups}


INT4, FP8, ALL = {"type": "int", "num_bits": 4}, {"type": "float", "num_bits": 8}, 1 << 30


@dataclass
class Scheme:
    config: dict
    store: object
    block: tuple  # The rows and columns that share a scale.
    is_fp8: bool = False


SCHEMES = {
    "awq": Scheme({"quant_method": "awq", "group_size": 64, "version": "GEMM"}, awq, (1, 64)),
    "gptq": Scheme({"quant_method": "gptq", "bits": 4, "group_size": 32}, gptq, (1, 32)),
    "gptq v2 by rows": Scheme(
        {"quant_method": "gptq", "group_size": -1, "format": "gptq_v2"}, gptq_v2, (1, ALL)
    ),
    "compressed int4": Scheme(
        compressed_config("pack-quantized", **INT4, group_size=128, symmetric=False),
        compressed,
        (1, 128),
    ),
    "compressed int4 by rows": Scheme(
        compressed_config("pack-quantized", **INT4, strategy="channel"),
        compressed_symmetric,
        (1, ALL),
    ),
    "fp8 by blocks": Scheme(
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        fp8("weight_scale_inv"),
        (128, 128),
        True,
    ),
    "fp8 by tensors": Scheme({"quant_method": "fp8"}, fp8("weight_scale", ()), (ALL, ALL), True),
    "fbgemm": Scheme({"quant_method": "fbgemm_fp8"}, fp8("weight_scale"), (1, ALL), True),
    "compressed fp8 by blocks": Scheme(
        compressed_config("float-quantized", **FP8, strategy="block", block_structure=[32, 64]),
        fp8("weight_scale"),
        (32, 64),
        True,
    ),
}


def _quantise(scheme, shape, random):
    """Stored tensors by suffix, and the values that they stand for."""
    rows, columns = (
        np.arange(size) // step for size, step in zip(shape, scheme.block, strict=True)
    )
    blocks = (rows[-1] + 1, columns[-1] + 1)
    zeros = np.full(blocks, 8)
    if scheme.is_fp8:
        codes = random.integers(0, len(E4M3), shape) | random.integers(0, 2, shape) << 7
        units = E4M3[codes & 0x7F] * np.where(codes >> 7, -1, 1)
    else:
        codes = random.integers(0, 16, shape)
        if scheme.store is not compressed_symmetric:
            zeros = random.integers(0, 16, blocks)
        units = codes - zeros[rows][:, columns]
    sizes = random.uniform(0.5, 1.5, blocks) * random.choice([-1, 1], blocks)
    scales = (sizes / units.std() / shape[1] ** 0.5).astype(np.float16).astype(np.float32)
    return scheme.store(codes, zeros, scales, scheme.block[1]), units * scales[rows][:, columns]


def write_quantised(
    folder, scheme, edit=None, prepare=None, chosen=lambda name: "_proj" in name, **changes
):
    """Returns the two folders. `prepare` may alter the weights, and `edit` what is stored."""
    stored, random = {}, np.random.default_rng(1)

    def replace(weights):
        if prepare:
            prepare(weights)
        for name, array in weights.items():
            if name.endswith(".weight") and chosen(name):
                parts, weights[name] = _quantise(SCHEMES[scheme], array.shape, random)
                stored.update({name.removesuffix("weight") + key: parts[key] for key in parts})
            else:
                weights[name] = tensors.round_to_bf16(array)
                stored[name] = ("BF16", array)

    twin = write_checkpoint(folder / "twin", replace, **changes)
    model = write_checkpoint(folder / "quantised", **changes | {"torch_dtype": "bfloat16"})
    if edit:
        edit(stored)
    tensors.save_each(model / "model.safetensors", stored)
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"] = SCHEMES[scheme].config
    (model / "config.json").write_text(json.dumps(config))
    return model, twin
