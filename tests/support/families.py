"""A small checkpoint of each family and kind of RoPE, written and scored by transformers.

Each has its real model's settings, but for the sizes. Windows and trained lengths are so short that
a hundred tokens go beyond them.
"""

import copy
from dataclasses import dataclass

import torch
import transformers

from tests.support.checkpoint import BOS, EOS, make_tokenizer

COMMON = {
    "num_hidden_layers": 2,
    "intermediate_size": 200,
    "vocab_size": 301,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
}
TRAINED = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
YARN = {"rope_type": "yarn", "factor": 16.0, **TRAINED}
TUNED_YARN = {**YARN, "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}
TIED = {"tie_word_embeddings": True}
QWEN = {"rms_norm_eps": 1e-6}
QWEN_WINDOW = {**QWEN, "use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}


@dataclass
class Family:
    model_type: str
    head_count: int
    kv_head_count: int
    uneven_tp: int  # Does not divide the heads.
    settings: dict
    has_own_head_size: bool = False  # Else it is the hidden size over the heads.


def rope(theta, **scaling):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta, **scaling}}


FAMILIES = {
    "Llama 2": Family("llama", 4, 4, 3, rope(1e4)),
    "Llama 3": Family("llama", 8, 2, 3, rope(5e5)),
    "Llama 3.1": Family("llama", 8, 2, 5, rope(5e5, **LLAMA3, factor=8.0)),
    "Llama 3.2": Family("llama", 6, 2, 4, rope(5e5, **LLAMA3, factor=32.0) | TIED),
    "CodeLlama": Family("llama", 8, 1, 3, rope(1e6) | {"vocab_size": 316}),
    "TinyLlama": Family("llama", 8, 1, 5, rope(1e4)),
    "SmolLM2": Family("llama", 9, 3, 2, rope(1e5) | TIED),
    "Yi": Family("llama", 7, 1, 2, rope(5e6) | {"pad_token_id": 0}),
    "Mistral": Family("mistral", 8, 2, 3, rope(1e4) | {"sliding_window": 24}),
    "Nemo": Family("mistral", 8, 2, 3, rope(1e6) | {"sliding_window": None}, True),
    "Qwen2": Family("qwen2", 14, 2, 3, rope(1e6) | QWEN | TIED),
    "Qwen2 with a window": Family("qwen2", 7, 1, 2, rope(1e6) | QWEN_WINDOW),
    "Qwen3": Family("qwen3", 4, 2, 3, rope(1e6) | QWEN | TIED, True),
    "linear RoPE": Family("llama", 4, 4, 3, rope(1e4, rope_type="linear", factor=4.0)),
    "YaRN": Family("qwen2", 7, 1, 2, rope(1e6, **YARN) | QWEN),
    "YaRN with mscale": Family(
        "llama", 4, 2, 3, rope(1e4, **TUNED_YARN, mscale=1.0, mscale_all_dim=0.5)
    ),
    "YaRN with an attention factor": Family(
        "qwen3", 4, 2, 3, rope(1e6, **YARN, attention_factor=0.8) | QWEN, True
    ),
}


def _config(family, head_size):
    shape = {"num_attention_heads": family.head_count, "num_key_value_heads": family.kv_head_count}
    shape["hidden_size"] = family.head_count * head_size
    if family.has_own_head_size:
        shape |= {"head_dim": head_size, "hidden_size": shape["hidden_size"] * 3 // 2}
    settings = copy.deepcopy(COMMON | shape | family.settings)  # transformers edits them in place.
    return transformers.AutoConfig.for_model(family.model_type, **settings)


def _randomize(model):
    """transformers starts with flat attention, no bias and norms of 1, which would hide faults."""
    for name, weight in model.named_parameters():
        kind, width = name.split(".")[-2], weight.shape[-1]
        if name.endswith("bias"):
            weight.normal_(0, 0.3)
        elif kind in ("embed_tokens", "lm_head"):
            weight.normal_(0, 1)
        elif kind == "norm":  # Of both signs, or tied embeddings would only repeat a token.
            weight.normal_(0, 2 / width**0.5)
        elif kind.endswith("norm"):
            weight.normal_(1 if kind.endswith("layernorm") else 1.5, 0.1)
        else:
            weight.normal_(0, (1.5 if kind in ("q_proj", "k_proj") else 1) / width**0.5)


@torch.no_grad()
def write_family(folder, name, dtype="float32", head_size=16):
    """Random weights for FAMILIES[name]. The GPU's tuned path needs "bfloat16", and 64 or 128."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(_config(FAMILIES[name], head_size))
    _randomize(model)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    make_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def load_peer(folder, dtype="float32", **settings):
    """The checkpoint as transformers reads it, computing in `dtype`, with `settings` changed."""
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype), **settings
    )


@torch.no_grad()
def peer_scores(peer, ids):
    """The logprob of each id but the first, as a numpy array."""
    logits = peer(torch.tensor([ids[:-1]], device=peer.device)).logits[0]
    return logits.float().log_softmax(-1)[range(len(ids) - 1), ids[1:]].cpu().numpy()
