#!/usr/bin/env python3
"""Projects decode speed at batch 1 on 2 to 16 GPUs, from one GPU.

It times one rank's shard with the collectives left out, and adds published all-reduce latencies.
"""

import argparse
from pathlib import Path

from bench.program import Failure
from bench.report import Report
from bench.shapes import SHAPES, Shape, bench, run_on

MODELS = {name: SHAPES[name] for name in ["Llama-3.1-8B", "Llama-3.1-70B", "Llama-3.1-405B"]}
SIZES = [2, 4, 8, 16]
CONTEXT, STEPS = 256, 32
SHALLOW_DEPTHS = 4, 12

# NVIDIA's figures for H100s on NVLink, by GPU count, from the ai-dynamo/aiconfigurator data set.
PUBLISHED_KIB = 8
NCCL_US = {2: 6.8, 4: 10.0, 8: 16.0}
ONE_SHOT_US = {2: 4.4, 4: 4.8, 8: 5.1}

NOTES = """
- **Measured:** one rank's step alone on {device}, with random bf16 weights, at context {context}.
  Times marked * are extrapolated in a line from {depths[0]} and {depths[1]} layers.
- **Published:** NVIDIA's latencies for {kib} KiB on 2, 4 and 8 H100s, in the
  `ai-dynamo/aiconfigurator` data set: NCCL 2.29 outside a graph, and vLLM's one-shot kernel, which
  stands in for our own. A step has two sums a layer and one gather, counted as a sum.
- **Assumed,** as no published figure was found: {options.us_per_kib:g} µs more for each further KiB
  (`--us-per-kib`), and {options.two_node_us:g} µs on 16 GPUs in two nodes (`--two-node-us`). For
  comparison, a user's 16 H20s on NDR InfiniBand took 46 to 49 µs for up to 512 bytes
  (github.com/NVIDIA/nccl/issues/1244).
- **Left out:** waits between ranks, and the kernel that adds NCCL's sum to the residual."""


def time_rank(shape: Shape, size: int, whole: bool, device: str) -> tuple[float, str]:
    """The milliseconds of one rank's step, and the device that ran it."""

    def time_depth(layers: int) -> tuple[float, str]:
        row = bench(shape._replace(layers=layers), 1, CONTEXT, size, device=device, steps=STEPS)[0]
        return row["step_ms"], row["device"]

    if whole:
        return time_depth(shape.layers)
    few, more = SHALLOW_DEPTHS
    (few_ms, name), (more_ms, _) = time_depth(few), time_depth(more)
    return more_ms + (shape.layers - more) * (more_ms - few_ms) / (more - few), name


def project(shape: Shape, rank_ms: float, published_us: float, us_per_kib: float) -> list[str]:
    """For one way to sum: a sum's microseconds, a step's milliseconds, tokens a second."""
    sum_us = published_us + max(shape.hidden * 2 / 1024 - PUBLISHED_KIB, 0) * us_per_kib
    step_ms = rank_ms + (2 * shape.layers + 1) * sum_us / 1000
    return [f"{sum_us:.1f}", f"{step_ms:.2f}", f"{1000 / step_ms:.0f}"]


def write_projection(models: dict[str, Shape], options: argparse.Namespace) -> None:
    report, device = Report(options.out / "projection.md"), "no device"
    report.line("**A projection, not a measurement:** decode at batch 1, with a GPU for each rank.")
    columns = [f"{way} {unit}" for way in ("NCCL", "one-shot") for unit in ("µs", "ms", "tokens/s")]
    report.heading("model", "GPUs", "one rank, ms", *columns)
    for name, shape, size in ((*model, size) for model in models.items() for size in SIZES):
        (plan,) = run_on(shape, "plan", f"--tp={size}", f"--gpu-memory={options.gpu_memory}")
        if not plan["fits"]:
            report.cells(name, str(size), f"does not fit {options.gpu_memory}", *[""] * 6)
            continue
        whole = plan["ranks"][0]["weight_bytes"] <= options.whole_gb * 1e9
        rank_ms, device = time_rank(shape, size, whole, options.device)
        cells = project(shape, rank_ms, NCCL_US.get(size, options.two_node_us), options.us_per_kib)
        if size in ONE_SHOT_US:
            cells += project(shape, rank_ms, ONE_SHOT_US[size], options.us_per_kib)
        cells += [""] * (len(columns) - len(cells))
        report.cells(name, str(size), f"{rank_ms:.2f}{'' if whole else '*'}", *cells)
    facts = {"context": CONTEXT, "depths": SHALLOW_DEPTHS, "kib": PUBLISHED_KIB}
    report.line(NOTES.format(device=device, options=options, **facts))


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("out", type=Path, help="a folder for projection.md")
    add("--gpu-memory", default="80G", help="of each GPU, as for `lockstep plan`")
    add("--whole-gb", type=float, default=20, help="a larger shard is timed at two shallow depths")
    add("--two-node-us", type=float, default=50, help="assumed for a sum over 16 GPUs")
    add("--us-per-kib", type=float, default=0.05, help=f"assumed beyond {PUBLISHED_KIB} KiB")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is only for a rehearsal")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    try:
        write_projection(MODELS, parse_options())
    except (Failure, OSError) as failure:
        raise SystemExit(f"projection: {failure}") from None
