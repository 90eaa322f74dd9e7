"""Times a LLaMA step in PyTorch, as the yardstick for Lockstep's.

The modes are `transformers` (its own generate), `eager` (a lean model with a static cache), `graph`
(the same, replayed from a CUDA graph) and `compiled` (each layer through torch.compile with
coordinate-descent tuning, replayed from a graph). Weights are random bf16. The lean modes repeat
one step at a fixed context with no mask, paging, scheduler or network, so they flatter PyTorch.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bench.shapes import Shape


def noise(*size: int, std: float = 0.02) -> Tensor:
    return torch.empty(size, device="cuda", dtype=torch.bfloat16).normal_(std=std)


def rotate(x: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
    (low, high), (cos, sin) = x.float().chunk(2, -1), turn
    return torch.cat((low * cos - high * sin, high * cos + low * sin), -1).to(x.dtype)


def layer(
    x: Tensor, weights: list[Tensor], cache: list[Tensor], at: Tensor, turn: tuple[Tensor, Tensor]
) -> Tensor:
    attention_norm, qkv, out, ffn_norm, gate_up, down = weights
    keys, values = cache
    batch, tokens, hidden = x.shape
    kv_heads, head_size = keys.shape[1], keys.shape[3]
    normed = functional.rms_norm(x, (hidden,), attention_norm, 1e-5)
    heads = functional.linear(normed, qkv).view(batch, tokens, -1, head_size).transpose(1, 2)
    q, k, v = heads.split((heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads), 1)
    keys[:, :, at], values[:, :, at] = rotate(k, turn), v
    seen = functional.scaled_dot_product_attention(
        rotate(q, turn), keys, values, is_causal=tokens > 1, enable_gqa=True
    )
    x = x + functional.linear(seen.transpose(1, 2).flatten(2), out)
    normed = functional.rms_norm(x, (hidden,), ffn_norm, 1e-5)
    # For one token the compiler fuses two products with the gate; for more, one product is faster.
    if batch * tokens == 1:
        gate, up = (functional.linear(normed, half) for half in gate_up.chunk(2))
    else:
        gate, up = functional.linear(normed, gate_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, down)


def pick(x: Tensor, norm: Tensor, head: Tensor) -> Tensor:
    normed = functional.rms_norm(x[:, -1:], norm.shape, norm, 1e-5)
    return functional.linear(normed, head).argmax(-1)


def make_step(
    s: Shape, batch: int, context: int, tokens: int, compiled: bool
) -> Callable[[], None]:
    q, kv = s.heads * s.head_size, s.kv_heads * s.head_size
    ones = torch.ones(s.hidden, device="cuda", dtype=torch.bfloat16)
    layers = [
        [
            *(ones.clone(), noise(q + 2 * kv, s.hidden), noise(s.hidden, q)),
            *(ones.clone(), noise(2 * s.ffn, s.hidden), noise(s.hidden, s.ffn)),
        ]
        for _ in range(s.layers)
    ]
    caches = [[noise(batch, s.kv_heads, context, s.head_size, std=1) for _ in "kv"] for _ in layers]
    embedding, head = noise(s.vocab, s.hidden), noise(s.vocab, s.hidden)
    ids = torch.randint(s.vocab, (batch, tokens), device="cuda")
    at = torch.arange(context - tokens, context, device="cuda")
    angle = at[:, None] * 1e4 ** -(torch.arange(0, s.head_size, 2, device="cuda") / s.head_size)
    turn = angle.cos(), angle.sin()
    run_layer, run_pick = layer, pick
    if compiled:
        torch.compiler.reset()
        options = {"coordinate_descent_tuning": True}
        run_layer = torch.compile(layer, fullgraph=True, dynamic=False, options=options)
        run_pick = torch.compile(pick, fullgraph=True, dynamic=False, options=options)

    def step() -> None:
        x = embedding[ids]
        for weights, cache in zip(layers, caches, strict=True):
            x = run_layer(x, weights, cache, at, turn)
        ids[:, -1:] = run_pick(x, ones, head)

    return step


def median_ms(step: Callable[[], object], repeats: int = 8) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / repeats)
    return statistics.median(times)


def lean_ms(s: Shape, mode: str, batch: int, context: int, tokens: int) -> float:
    step = make_step(s, batch, context, tokens, mode == "compiled")
    step()
    if mode == "eager":
        return median_ms(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return median_ms(graph.replay)


def transformers_ms(s: Shape, batch: int, context: int) -> float:
    import transformers  # Slow to import, and needed by this mode alone.

    config = transformers.LlamaConfig(**s.config())
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    ids = torch.randint(s.vocab, (batch, context), device="cuda")

    def generate_ms(count: int) -> float:
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        return median_ms(lambda: model.generate(ids, do_sample=False, **lengths), 1)

    return (generate_ms(25) - generate_ms(1)) / 24


def step_ms(shape: Shape, mode: str, batch: int, context: int, prefill: bool) -> float:
    """One decode step, or with `prefill` the whole context as one prompt."""
    with torch.inference_mode():
        if mode == "transformers":
            elapsed_ms = transformers_ms(shape, batch, context)
        else:
            elapsed_ms = lean_ms(shape, mode, batch, context, context if prefill else 1)
    torch.cuda.empty_cache()
    return elapsed_ms
