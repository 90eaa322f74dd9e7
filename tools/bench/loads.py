"""What clients ask of an engine, and the figures that they see. Sampling is greedy."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import numpy as np

# Takes a prompt and a count, and gives the time at which each of so many tokens arrived.
Generate = Callable[[list[int], int], Awaitable[list[float]]]
Figures = dict[str, float]

LOADS = ["b1", "b8", "b32", "b128", "prefill", "chat8", "chat64"]
DECODE_STEPS = 256
PREFILL_TOKENS, PREFILL_ROUNDS = 4096, 7
REQUESTS_PER_CLIENT = 4


def batch_of(load: str) -> int | None:
    return int(load[1:]) if load.startswith("b") else None


def mean_context(batch: int) -> int:
    return 256 if batch == 1 else 1024


def prompt(random: np.random.Generator, length: float) -> list[int]:
    return [int(token) for token in random.integers(3, 512, int(length))]


async def decode(generate: Generate, random: np.random.Generator, batch: int) -> Figures:
    """A step's time while the whole batch is decoding."""
    prompts = [prompt(random, mean_context(batch) - DECODE_STEPS // 2) for _ in range(batch)]
    streams = await asyncio.gather(*(generate(ids, DECODE_STEPS) for ids in prompts))
    start_s, end_s = max(times[2] for times in streams), min(times[-1] for times in streams)
    steps = np.mean([sum(start_s < at <= end_s for at in times) for times in streams])
    return {"ms": (end_s - start_s) * 1e3 / float(steps)}


async def prefill(generate: Generate, random: np.random.Generator) -> Figures:
    waits_s = []
    for _ in range(PREFILL_ROUNDS):
        ids, sent_s = prompt(random, PREFILL_TOKENS), time.perf_counter()
        waits_s.append((await generate(ids, 1))[0] - sent_s)
    return {"ms": float(np.median(waits_s)) * 1e3}


async def chat(generate: Generate, random: np.random.Generator, client_count: int) -> Figures:
    """Each client sends its next request when its last has ended. Lengths are log-normal."""
    requests = [
        (
            prompt(random, np.clip(random.lognormal(6.4, 0.9), 16, 4000)),
            int(np.clip(random.lognormal(5.2, 0.7), 8, 700)),
        )
        for _ in range(REQUESTS_PER_CLIENT * client_count)
    ]
    token_count = sum(count for _, count in requests)
    waits_s: list[float] = []
    gaps_s: list[float] = []

    async def client() -> None:
        while requests:
            sent_s, times = time.perf_counter(), await generate(*requests.pop())
            waits_s.append(times[0] - sent_s)
            gaps_s.extend(np.diff(times))

    start_s = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(client_count)))
    elapsed_s = time.perf_counter() - start_s
    figures = {"ms": elapsed_s * 1e3, "tokens_per_s": token_count / elapsed_s}
    for name, times_s in (("first", waits_s), ("gap", gaps_s)):
        figures |= {f"{name}_p{p}_ms": float(np.percentile(times_s, p)) * 1e3 for p in (50, 99)}
    return figures


async def warm_up(generate: Generate) -> None:
    await asyncio.gather(*(generate([5 + i] * 600, 16) for i in range(8)))


async def measure(generate: Generate, load: str) -> Figures:
    """Every engine gets the same requests. `ms` is less for a faster one."""
    random = np.random.default_rng(list(load.encode()))
    if batch := batch_of(load):
        return await decode(generate, random, batch)
    if load == "prefill":
        return await prefill(generate, random)
    return await chat(generate, random, int(load.removeprefix("chat")))
