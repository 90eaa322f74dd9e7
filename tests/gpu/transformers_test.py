"""Full-size checkpoints that transformers writes get its logprobs, as closely as bf16 allows.

LOCKSTEP_TEST_LAYERS=4 makes them shallower, for a quick run.
"""

import gc
import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.checkpoint import make_tokenizer
from tests.support.client import values
from tests.support.reference import root_mean_square

PROMPT_TOKENS, DECODED_TOKENS = 777, 240
LIMITS = {"max_batch": 2, "max_context": 2048, "kv_tokens": 4096}
WRONG_ROPE_THETA = 10000.0
# The mean weight of a query's heaviest key. Flat attention would have about 0.002.
LEAST_ATTENTION_PEAK = 0.25
# Logits have a deviation of 2, so beyond this bf16 would be no yardstick.
MAX_BF16_ERROR = 0.15

MAX_START_S, MAX_HOST_GIB = 5, 2

FAMILY = {
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}
ROPE_SCALING = {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
SHAPES = {
    "Llama-3.2-1B": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "head_dim": 64,
        "tie_word_embeddings": True,
        "rope_scaling": {**ROPE_SCALING, "factor": 32.0},
    },
    "Llama-3.1-8B": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "head_dim": 128,
        "tie_word_embeddings": False,
        "rope_scaling": {**ROPE_SCALING, "factor": 8.0},
    },
}
SHRUNK_FOR_CPU = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "vocab_size": 2000,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}


class Peer:
    """The model as transformers runs it: first in bf16, and after `widen` in fp32."""

    def __init__(self, shape, device):
        self.torch = pytest.importorskip("torch")
        transformers = pytest.importorskip("transformers")
        transformers.logging.disable_progress_bar()
        self.torch.set_grad_enabled(False)
        self.torch.set_float32_matmul_precision("highest")  # No TF32.
        self.torch.manual_seed(0)
        with self.torch.device(device):
            self.model = transformers.AutoModelForCausalLM.from_config(
                transformers.LlamaConfig(**shape), dtype=self.torch.bfloat16
            ).eval()
        self.attention_peaks = []
        self._randomize(shape["num_hidden_layers"])

    def _randomize(self, layer_count):
        """Attention scores get a deviation of 3.3. A layer adds little, or errors would explode."""
        gains = {"q_proj": 3.3**0.5, "k_proj": 3.3**0.5}
        gains |= {"o_proj": layer_count**-0.5, "down_proj": (2 / layer_count) ** 0.5}
        for name, weight in self.model.named_parameters():
            kind, width = name.split(".")[-2], weight.shape[-1]
            if kind in ("embed_tokens", "lm_head"):
                weight.normal_(0, 1)
            elif kind == "norm":  # Of both signs, or tied embeddings would only repeat a token.
                weight.normal_(0, 2 / width**0.5)
            elif kind.endswith("layernorm"):
                weight.normal_(1, 0.1)
            else:
                weight.normal_(0, gains.get(kind, 1) / width**0.5)

    def widen(self):
        def record_peak(_module, _inputs, outputs):
            self.attention_peaks.append(
                outputs[1][:, :, PROMPT_TOKENS // 2 :].amax(-1).mean().item()
            )

        self.model.float().set_attn_implementation("eager")
        for layer in self.model.model.layers:
            layer.self_attn.register_forward_hook(record_peak)

    def score(self, ids):
        ids = self.torch.tensor(ids, device=self.model.device)
        logits = self.model(ids[None, :-1], use_cache=False).logits[0]
        return logits.float().log_softmax(-1).gather(1, ids[1:, None])[:, 0].cpu().numpy()

    def free(self):
        del self.model
        gc.collect()
        self.torch.cuda.empty_cache()


@dataclass
class Run:
    ids: list
    logprobs: np.ndarray


def run_lockstep(start_group, folder, tp, prompt, **options):
    with start_group(folder, tp, **LIMITS, **options) as group:
        completion = group.client.generate(
            prompt,
            max_tokens=DECODED_TOKENS,
            temperature=1,
            seed=1,
            ignore_eos=True,
            logprobs=True,
            prompt_logprobs=True,
        )
    logprobs = np.array(values(completion.prompt_logprobs + completion.logprobs))
    assert len(logprobs) == PROMPT_TOKENS - 1 + DECODED_TOKENS
    return Run(prompt + completion.ids, logprobs)


def check_start_up(start_group, folder, report):
    """With the default batch and context, so with every graph, and the files in the page cache."""
    with start_group(folder, 1, kv_tokens=131072) as group:
        group.client.generate([1, 2, 3], max_tokens=1)
        first_token_s = time.monotonic() - group.started_s
        status = Path(f"/proc/{group.process.pid}/status").read_text()
    peak_gib = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 2**20
    report(
        f"{folder.name}: first token {first_token_s:.1f} s after process start,"
        f" with at most {peak_gib:.2f} GiB of host memory"
    )
    assert first_token_s < MAX_START_S and peak_gib < MAX_HOST_GIB


def set_rope_theta(folder, theta):
    config = json.loads((folder / "config.json").read_text())
    holder = config.get("rope_parameters", config)
    assert holder["rope_theta"] == FAMILY["rope_theta"]
    holder["rope_theta"] = theta
    (folder / "config.json").write_text(json.dumps(config))


def errors_by_phase(logprobs, exact):
    """In prefill and in decode."""
    phases = np.split(logprobs - exact, [PROMPT_TOKENS - 1])
    return np.array([root_mean_square(errors) for errors in phases])


@pytest.fixture(params=SHAPES)
def checkpoint(request, device, tmp_path):
    shape = FAMILY | SHAPES[request.param] | (SHRUNK_FOR_CPU if device == "cpu" else {})
    if "LOCKSTEP_TEST_LAYERS" in os.environ:
        shape["num_hidden_layers"] = int(os.environ["LOCKSTEP_TEST_LAYERS"])
    peer, folder = Peer(shape, device), tmp_path / request.param
    try:
        peer.model.save_pretrained(folder, max_shard_size="5GB")
        make_tokenizer().save(str(folder / "tokenizer.json"))
        yield peer, folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        peer.free()


def test_logprobs_agree_with_transformers(checkpoint, start_group, report):
    peer, folder = checkpoint
    config = peer.model.config
    prompt = np.random.default_rng(0).integers(0, config.vocab_size, PROMPT_TOKENS).tolist()
    runs = {f"--tp {tp}": run_lockstep(start_group, folder, tp, prompt) for tp in (1, 2)}
    runs["--tp 2, NCCL"] = run_lockstep(start_group, folder, 2, prompt, allreduce="nccl")
    check_start_up(start_group, folder, report)
    set_rope_theta(folder, WRONG_ROPE_THETA)
    runs["wrong rope_theta"] = run_lockstep(start_group, folder, 1, prompt)

    in_bf16 = {name: peer.score(run.ids) for name, run in runs.items()}
    peer.widen()
    ours, theirs = {}, {}
    for name, run in runs.items():
        exact = peer.score(run.ids)
        ours[name] = errors_by_phase(run.logprobs, exact)
        theirs[name] = errors_by_phase(in_bf16[name], exact)
        report(
            f"{folder.name}, {config.num_hidden_layers} layers, {name}: rms logprob error in"
            f" prefill and decode {ours[name].round(4)}, transformers in bf16"
            f" {theirs[name].round(4)}; attention peak {min(peer.attention_peaks):.2f}"
        )

    assert min(peer.attention_peaks) >= LEAST_ATTENTION_PEAK
    assert all((errors <= MAX_BF16_ERROR).all() for errors in theirs.values())
    agrees = {name: (ours[name] <= 2 * theirs[name]).tolist() for name in runs}
    assert agrees == {
        "--tp 1": [True, True],
        "--tp 2": [True, True],
        "--tp 2, NCCL": [True, True],
        "wrong rope_theta": [False, False],
    }
