"""Each kind of adapter, as PEFT makes it for the small checkpoints of `families`."""

import peft
import torch

from tests.support.families import load_peer

ENDS = ["embed_tokens", "lm_head"]
PATTERNS = {
    "rank_pattern": {"down_proj": 19, r"layers\.1\..*[qk]_proj": 3},
    "alpha_pattern": {"^model.layers.0.self_attn.v_proj": 40, "v_proj": 2.5},
}

# By name: the base, its vocabulary's new size, and arguments for LoraConfig.
MERGED = {
    "rsLoRA with patterns": ("Llama 3", None, {"use_rslora": True, **PATTERNS}),
    "DoRA on fused projections": ("Phi-3", None, {"use_dora": True}),
    "biases and norms": ("Qwen2", None, {"bias": "all", "modules_to_save": ["norm"]}),
    "both ends, grown": ("Llama 3", 330, {"target_modules": [*ENDS, "o_proj"]}),
    "copies of both ends, shrunk": ("Llama 3", 280, {"modules_to_save": ENDS}),
    "a tied pair, grown": ("Qwen3", 310, {}),
    "a copy of a tied embedding": ("Qwen3", None, {"modules_to_save": ["embed_tokens"]}),
    "a copy that stays tied": (
        "Qwen3",
        None,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "a nested model": ("Mistral Small 3", None, {"target_modules": ["q_proj", "up_proj"]}),
}
# PEFT's merge writes into the tensor that a tied pair shares, so it is not the model that trained.
UNMERGED = {
    "a tied embedding, grown": ("Qwen3", 310, {"target_modules": ["embed_tokens"]}),
    "a tied head": ("Qwen3", None, {"target_modules": ["lm_head"]}),
    "a LoRA that stays tied": (
        "Qwen3",
        None,
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ),
}
ADAPTERS = MERGED | UNMERGED


@torch.no_grad()
def train(base, vocab_size, settings):
    model = load_peer(base)
    if vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    config = peft.LoraConfig(**{"r": 5, "lora_alpha": 7, "target_modules": "all-linear"} | settings)
    model = peft.get_peft_model(model, config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight += 0.1 * torch.randn_like(weight)
    return model
