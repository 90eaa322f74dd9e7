#!/usr/bin/env python3
"""Times Lockstep and PyTorch side by side on one GPU, and writes the tables and the chart.

It needs PyTorch, transformers and matplotlib, and runs LOCKSTEP_BINARY or this checkout's build.
Compiling takes about half a minute a row.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import torch
from bench import yardstick
from bench.chart import draw
from bench.program import Failure
from bench.report import Report
from bench.shapes import SHAPES, bench


class Row(NamedTuple):
    model: str
    batch: int
    context: int
    shard_of: int = 1
    prefill: bool = False

    def label(self) -> str:
        rank = f", one rank of {self.shard_of}" if self.shard_of > 1 else ""
        work = "prefill" if self.prefill else f"batch {self.batch}, context"
        return f"{self.model}{rank}, {work} {self.context}"


AGAINST_COMPILED = [
    Row("Llama-2-7B", 1, 256),
    Row("Llama-3.1-8B", 1, 256),
    Row("Llama-3.2-1B", 1, 256),
    Row("Llama-3.1-70B", 1, 256, shard_of=8),
    Row("Llama-3.1-8B", 1, 32768),
    Row("Llama-3.1-8B", 8, 1024),
    Row("Llama-3.1-8B", 32, 1024),
    Row("Llama-3.1-8B", 128, 1024),
    Row("Llama-3.1-8B", 1, 4096, prefill=True),
]
WHAT_GRAPHS_BUY = [Row("Llama-2-7B", 1, 256), Row("Llama-3.1-8B", 1, 256, shard_of=8)]
SLOWER_MODES = ["graph", "eager", "transformers"]


class Timing(NamedTuple):
    step_ms: float
    bandwidth_share: float
    read_gb_per_s: float


def time_lockstep(row: Row) -> list[Timing]:
    """For decode: with graphs, then without."""
    lines = bench(SHAPES[row.model], row.batch, row.context, row.shard_of, row.prefill)
    return [Timing(*(line[field] for field in Timing._fields)) for line in lines]


def time_pytorch(row: Row, mode: str) -> float:
    shape = SHAPES[row.model].shard(row.shard_of)
    return yardstick.step_ms(shape, mode, row.batch, row.context, row.prefill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for speed.md and speed.png")
    parser.add_argument("--only", default="", help="only the rows whose label holds this text")
    options = parser.parse_args()
    report, ratios = Report(options.out / "speed.md"), {}
    device = torch.cuda.get_device_name()
    report.line(f"{device}, PyTorch {torch.__version__}")

    report.heading("row", "Lockstep ms", "compiled ms", "ratio", "of read bandwidth", "read GB/s")
    for row in (row for row in AGAINST_COMPILED if options.only in row.label()):
        ours, theirs_ms = time_lockstep(row)[0], time_pytorch(row, "compiled")
        ratio = ratios[row.label()] = theirs_ms / ours.step_ms
        share = "" if row.prefill else f"{ours.bandwidth_share:.1%}"
        times = (f"{value:.3f}" for value in (ours.step_ms, theirs_ms, ratio))
        report.cells(row.label(), *times, share, f"{ours.read_gb_per_s:.0f}")
    draw(ratios, "compiled PyTorch", f"One {device}", options.out / "speed.png")

    report.heading("ms a step", "Lockstep", "--no-graph", "eager in a graph", *SLOWER_MODES[1:])
    for row in (row for row in WHAT_GRAPHS_BUY if options.only in row.label()):
        times_ms = [timing.step_ms for timing in time_lockstep(row)]
        times_ms += [time_pytorch(row, mode) for mode in SLOWER_MODES]
        report.cells(row.label(), *(f"{value:.3f}" for value in times_ms))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        raise SystemExit(f"compare: {failure}") from None
