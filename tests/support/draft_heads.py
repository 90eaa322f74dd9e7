"""Writes small draft heads with random weights, as `speculators` does or as their makers do."""

import json

import numpy as np

from tests.support import tensors
from tests.support.checkpoint import CONFIG, random_weights

HIDDEN, VOCAB = CONFIG["hidden_size"], CONFIG["vocab_size"]
# A reduced vocabulary: every letter, and most other ids.
DRAFT_IDS = np.array([token for token in range(VOCAB) if token % 5 or 96 < token < 123])
BLOCK = {"block_size": 5, "mask_token_id": 290}
OWN_FIELDS = {
    "eagle3": {"draft_vocab_size": len(DRAFT_IDS)},
    "dflash": {"draft_vocab_size": VOCAB, **BLOCK},
    "dspark": {"draft_vocab_size": VOCAB, "markov_rank": 24, **BLOCK},
}
LAYERS_KEY = {
    "eagle3": "eagle_aux_hidden_state_layer_ids",
    "dflash": "aux_hidden_state_layer_ids",
    "dspark": "aux_hidden_state_layer_ids",
}


def _layer_config(kind, changes):
    family = {"model_type": "llama", "num_hidden_layers": 1}
    if kind != "eagle3":
        family = {"model_type": "qwen3", "num_hidden_layers": 2}
    shape = {"head_dim": 24, "num_attention_heads": 8, "intermediate_size": 80, "rope_theta": 500.0}
    config = CONFIG | family | shape | changes
    del config["architectures"]
    return config


def _weights(kind, fields, layer, feature_count):
    random = np.random.default_rng(2)
    like = layer if kind == "eagle3" else layer | {"model_type": "qwen3"}
    weights = {
        name.removeprefix("model."): array for name, array in random_weights(like, seed=3).items()
    }

    def matrix(rows, columns, gain=1):
        return random.normal(0, gain / columns**0.5, (rows, columns))

    def norm():
        return random.normal(1, 0.2, HIDDEN)

    count = fields["draft_vocab_size"]
    weights["norm.weight"] = norm() / HIDDEN**0.5  # Logits near 1, with the model's LM head too.
    weights["lm_head.weight"] = random.normal(0, 1, (count, HIDDEN))
    weights["fc.weight"] = matrix(HIDDEN, feature_count * HIDDEN)
    weights["layers.0.hidden_norm.weight" if kind == "eagle3" else "hidden_norm.weight"] = norm()
    if kind == "eagle3":
        for name in (f"layers.0.self_attn.{part}_proj.weight" for part in "qkv"):
            weights[name] = matrix(len(weights[name]), 2 * HIDDEN, 1.5)
    if fields.get("fc_norm"):
        weights |= {f"fc_norm.{i}.weight": norm() for i in range(feature_count)}
    if rank := fields.get("markov_rank"):
        weights["markov_head.markov_w1.weight"] = random.normal(0, 1, (VOCAB, rank))
        weights["markov_head.markov_w2.weight"] = matrix(count, rank, 0.5)
        weights["confidence_head.proj.weight"] = matrix(1, HIDDEN + rank)
        weights["confidence_head.proj.bias"] = np.zeros(1)
    if kind != "eagle3":
        del weights["embed_tokens.weight"]
    if kind != "eagle3" and count == VOCAB:
        del weights["lm_head.weight"]
    stored = {name: ("F32", array) for name, array in weights.items()}
    if count < VOCAB:
        stored["d2t"] = ("I64", DRAFT_IDS - np.arange(count))
        stored["t2d"] = ("BOOL", np.isin(np.arange(VOCAB), DRAFT_IDS))
    return stored


def _as_speculators(kind, fields, layer, feature_layers, model):
    method = {"proposal_type": "greedy", "speculative_tokens": 4}
    return fields | {
        "speculators_model_type": kind,
        "transformer_layer_config": layer,
        LAYERS_KEY[kind]: feature_layers,
        "speculators_config": {
            "algorithm": kind,
            "proposal_methods": [method],
            "default_proposal_method": "greedy",
            "verifier": {"name_or_path": str(model), "architectures": CONFIG["architectures"]},
        },
    }


def _as_makers(kind, fields, layer, feature_layers, model, stored):
    """Changes the `stored` tensors, and returns the config."""
    config = layer | fields
    if kind == "eagle3":
        for name in [name for name in stored if name.startswith("layers.0.")]:
            stored[name.replace("layers.0.", "midlayer.")] = stored.pop(name)
        del stored["embed_tokens.weight"]
        section = {"eagle_config": {LAYERS_KEY[kind]: feature_layers}} if feature_layers else {}
        return config | section | {"architectures": CONFIG["architectures"]}
    del config["draft_vocab_size"]
    outputs = {"target_layer_ids": [index - 1 for index in feature_layers]}
    if kind == "dflash":
        section = outputs | {"mask_token_id": config.pop("mask_token_id")}
        return config | {"architectures": ["DFlashDraftModel"], "dflash_config": section}
    of_model = tensors.load(model / "model.safetensors")
    stored["embed_tokens.weight"] = ("F32", of_model["model.embed_tokens.weight"])
    stored["lm_head.weight"] = ("F32", of_model["lm_head.weight"])
    return config | outputs | {"architectures": ["Qwen3DSparkModel"]}


def write_head(
    folder, model, kind, feature_layers=(0, 1), by_makers=False, layer=None, edit=None, **fields
):
    """A head for `model`, which reads the inputs of `feature_layers`, or with None the usual three.

    `layer` changes its layers' config, `fields` its own, and `edit` its (dtype, array) tensors.
    """
    fields, layer = OWN_FIELDS[kind] | fields, _layer_config(kind, layer or {})
    stored = _weights(kind, fields, layer, len(feature_layers) if feature_layers else 3)
    if by_makers:
        config = _as_makers(kind, fields, layer, feature_layers, model, stored)
    else:
        config = _as_speculators(kind, fields, layer, feature_layers, model)
    if edit:
        edit(stored)
    folder.mkdir(exist_ok=True)
    tensors.save_each(folder / "model.safetensors", stored)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
