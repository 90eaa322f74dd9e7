"""Writes a LoRA as PEFT lays it out, and merges one, with numpy alone."""

import json

import numpy as np

from tests.support import tensors

PREFIX = "base_model.model."
RANK, ALPHA = 4, 8


def make_factors(base, seed=0):
    """For each projection. They are whole multiples of 1/64, so that their products are exact."""
    random, factors = np.random.default_rng(seed), {}
    for name, weight in tensors.load(base / "model.safetensors").items():
        if name.endswith("_proj.weight"):
            path, (rows, columns) = PREFIX + name.removesuffix(".weight"), weight.shape
            factors[f"{path}.lora_A.weight"] = random.integers(-8, 9, (RANK, columns)) / 64
            factors[f"{path}.lora_B.weight"] = random.integers(-8, 9, (rows, RANK)) / 64
    return factors


def write_lora(folder, base, factors=None, **changes):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA}
    config |= {"base_model_name_or_path": str(base), **changes}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors.save(folder / "adapter_model.safetensors", factors or make_factors(base), "float32")
    return folder


def merge(base, factors):
    """An edit for write_checkpoint, after which it is `base` with the factors merged."""

    def edit(weights):
        weights.update(tensors.load(base / "model.safetensors"))
        for name, a in factors.items():
            if name.endswith("lora_A.weight"):
                b = factors[name.replace("lora_A", "lora_B")]
                merged = name.removeprefix(PREFIX).replace("lora_A.", "")
                weights[merged] = weights[merged] + (ALPHA / RANK * b @ a).astype(np.float32)

    return edit
