"""A small mixture of experts for write_checkpoint, and edits that store it in other ways."""

import numpy as np

MIXTURE = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 72,
    "mlp_only_layers": [0],
}


def stack(weights):
    """Leaves two tensors for each layer's experts."""
    for router in [name for name in weights if name.endswith("mlp.gate.weight")]:
        path, experts = router.replace("gate.weight", "experts"), range(len(weights[router]))
        gate, up, down = (
            np.stack([weights.pop(f"{path}.{i}.{part}_proj.weight") for i in experts])
            for part in ("gate", "up", "down")
        )
        weights[f"{path}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        weights[f"{path}.down_proj"] = down


def as_llama4(weights):
    """For a model with experts in every layer."""
    for name in [name for name in weights if ".experts.0." in name]:
        weights[name.replace("experts.0", "shared_expert")] = weights[name]
    stack(weights)
    for name in [*weights]:
        array = weights.pop(name)
        if not name.endswith(("q_norm.weight", "k_norm.weight")):
            name = name.replace("mlp.gate.", "mlp.router.").replace("mlp.", "feed_forward.")
            weights[name] = array.swapaxes(1, 2) if array.ndim == 3 else array
