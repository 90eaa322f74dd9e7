"""The forward pass and the sampler's rules in plain numpy, sharing no code with the program."""

import json

import numpy as np
from scipy.special import expit, log_softmax, softmax

from tests.support import tensors


class Reference:
    """A checkpoint that computes in `dtype`. `rounding` is applied to every activation."""

    def __init__(self, folder, dtype=np.float64, rounding=lambda array: array):
        self.config = json.loads((folder / "config.json").read_text())
        self.dtype, self.round = dtype, rounding
        self.cache = lambda layer, keys, values: (keys, values)
        self.weights = {
            name: array.astype(dtype)
            for path in folder.glob("model*.safetensors")
            for name, array in tensors.load(path).items()
        }
        heads = self.config["num_attention_heads"]
        self.head_size = self.config.get("head_dim") or self.config["hidden_size"] // heads

    def logits(self, ids):
        """[position, vocabulary]: row i predicts the token after ids[i]."""
        hidden = self.weights["model.embed_tokens.weight"][ids]
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            normed = self._norm(f"{layer}.input_layernorm", hidden)
            hidden = self.round(hidden + self._attend(index, normed))
            normed = self._norm(f"{layer}.post_attention_layernorm", hidden)
            network = self._mix if f"{layer}.mlp.gate.weight" in self.weights else self._network
            hidden = self.round(hidden + network(f"{layer}.mlp", normed))
        head = "model.embed_tokens" if self.config["tie_word_embeddings"] else "lm_head"
        return self._norm("model.norm", hidden) @ self.weights[f"{head}.weight"].T

    def logprobs(self, ids):
        return log_softmax(self.logits(ids), axis=-1)

    def score(self, ids):
        """The logprob of each id but the first."""
        return self.logprobs(ids[:-1])[np.arange(len(ids) - 1), ids[1:]]

    def shortfalls(self, prompt, generated):
        """How far each generated token's logit is below the best one."""
        logits = self.logits(prompt + generated[:-1])[len(prompt) - 1 :]
        return logits.max(axis=-1) - logits[np.arange(len(generated)), generated]

    def _linear(self, name, x):
        bias = self.weights.get(f"{name}.bias", 0)
        return self.round(x @ self.weights[f"{name}.weight"].T + bias)

    def _network(self, name, x):
        gate = self._linear(f"{name}.gate_proj", x)
        gated = self.round(gate * expit(gate) * self._linear(f"{name}.up_proj", x))
        return self._linear(f"{name}.down_proj", gated)

    def _mix(self, name, x):
        shares = softmax(self._linear(f"{name}.gate", x), axis=-1)
        shares *= shares >= np.sort(shares)[:, [-self.config["num_experts_per_tok"]]]
        return sum(
            shares[:, [i]] * self._network(f"{name}.experts.{i}", x) for i in range(shares.shape[1])
        )

    def _norm(self, name, x):
        size = np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        return self.round(x / size * self.weights[f"{name}.weight"])

    def _frequencies(self):
        plain = self.config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        scaling = self.config.get("rope_scaling")
        if not scaling:
            return plain
        assert scaling["rope_type"] == "llama3"
        turns = scaling["original_max_position_embeddings"] * plain / (2 * np.pi)
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return plain * (kept + (1 - kept) / scaling["factor"])

    def _rotate(self, heads):
        angles = np.outer(np.arange(heads.shape[1]), self._frequencies())
        cos, sin = np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)
        first, second = np.split(heads, 2, axis=-1)
        rotated = np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
        return self.round(rotated)

    def _heads(self, layer, kind, x):
        """[query head, position, head_size]"""
        name = f"model.layers.{layer}.self_attn.{kind}"
        heads = self._linear(f"{name}_proj", x).reshape(len(x), -1, self.head_size).swapaxes(0, 1)
        if f"{name}_norm.weight" in self.weights:
            heads = self._norm(f"{name}_norm", heads)
        return np.repeat(heads, self.config["num_attention_heads"] // len(heads), axis=0)

    def _window(self, layer):
        config = self.config
        slides = config["model_type"] == "mistral" or (
            config.get("use_sliding_window") and layer >= config["max_window_layers"]
        )
        return (slides and config["sliding_window"]) or np.inf

    def _attend(self, layer, x):
        queries, keys, values = (self._heads(layer, kind, x) for kind in "qkv")
        keys, values = self.cache(layer, self._rotate(keys), values)
        scores = self._rotate(queries) @ keys.swapaxes(1, 2) / self.head_size**0.5
        distance = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
        scores[:, (distance < 0) | (distance >= self._window(layer))] = -np.inf
        attended = self.round(softmax(scores, axis=-1) @ values).swapaxes(0, 1).reshape(len(x), -1)
        return self._linear(f"model.layers.{layer}.self_attn.o_proj", attended)


def adjust(
    logits,
    prompt,
    generated,
    logit_bias=None,
    repetition_penalty=1,
    frequency_penalty=0,
    presence_penalty=0,
):
    """One position's logits after bias and penalties."""
    logits = logits.copy()
    for token, bias in (logit_bias or {}).items():
        logits[token] += bias
    for token in {*prompt, *generated}:
        logits[token] *= 1 / repetition_penalty if logits[token] > 0 else repetition_penalty
    counts = np.bincount(np.array(generated, int), minlength=len(logits))
    return logits - frequency_penalty * counts - presence_penalty * (counts > 0)


def distribution(logits, temperature=1, top_k=0, top_p=1, min_p=0):
    """The probability with which each token is sampled."""
    order = np.argsort(-logits)[: top_k or None]
    sorted_mass = softmax(logits[order] / temperature)
    mass_before = np.cumsum(sorted_mass) - sorted_mass
    kept = (mass_before < top_p) & (sorted_mass >= min_p * sorted_mass[0])
    probabilities = np.zeros(len(logits))
    probabilities[order[kept]] = sorted_mass[kept] / sorted_mass[kept].sum()
    return probabilities


def root_mean_square(errors):
    return float(np.sqrt(np.mean(np.square(errors))))
