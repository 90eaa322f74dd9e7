"""Starts a group at each size, checks its logprobs against the smallest's, and measures decode.

Options that are not listed here go to `lockstep serve`, such as --device, --share-gpu,
--random-weights, --listen and --leader. The exit status is 1 if a size fails or disagrees.
"""

import argparse
import math
import os
import re
import secrets
import shlex
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from bench.launching import launched
from bench.program import Failure, binary, run_json
from bench.report import Report

PROMPT = (
    "The lighthouse keeper climbed the stairs each evening, trimmed the wick, and wrote the wind"
    " and the weather in a book. On the night of the great storm, he looked out and saw"
)
PROMPT_IDS = ",".join(str(index * 37 % 101) for index in range(48))  # For --random-weights.
CHECKED_TOKENS = 16
# The order of a sum depends on the size, which shows far more in 16 bits than in the CPU's 32.
CPU_TOLERANCE, GPU_TOLERANCE = 1e-3, 0.1
SPARE_TOKENS = 256  # Of KV cache for each sequence, which also makes room for PROMPT.
MEMORY_OPTIONS = ["--device", "--max-batch", "--max-context", "--kv-tokens", "--prefill-tokens"]
MEMORY_FLAGS = ["--share-gpu", "--no-graph"]
SHARED = "Ranks shared a device, so these speeds say nothing about separate devices."


class Measurement(NamedTuple):
    size: int
    devices: list[tuple[str, str]]  # Each rank's host and device.
    completion: dict[str, Any]
    tokens_per_s: dict[int, float]  # By batch.

    def shares_device(self) -> bool:
        return len(set(self.devices)) < self.size

    def efficiency(self, base: "Measurement", batch: int) -> float:
        return (self.tokens_per_s[batch] / self.size) / (base.tokens_per_s[batch] / base.size)


def plan(options: argparse.Namespace, size: int) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="tools/scaling", add_help=False, allow_abbrev=False)
    for name in MEMORY_OPTIONS + MEMORY_FLAGS:
        parser.add_argument(name, dest=name, action="store" if name in MEMORY_OPTIONS else "count")
    given = vars(parser.parse_known_args(options.serve)[0])
    arguments = [f"{name}={given[name]}" for name in MEMORY_OPTIONS if given[name]]
    arguments += [name for name in MEMORY_FLAGS if given[name]]
    arguments += [f"--gpu-memory={options.gpu_memory}"] if options.gpu_memory else []
    return run_json("plan", "--model", options.model, "--tp", size, *arguments)[0]


def serve_command(options: argparse.Namespace, size: int) -> list[str]:
    nodes = math.ceil(size / options.gpus_per_node)
    words = options.launcher
    for name, count in {"nodes": nodes, "ranks": size, "ranks_per_node": size // nodes}.items():
        words = [word.replace(f"{{{name}}}", str(count)) for word in words]
    return [*words, binary(), "serve", "--model", options.model, *options.serve, f"--tp={size}"]


def decode_speed(options: argparse.Namespace, address: str, batch: int) -> float:
    """Tokens a second while `batch` requests are all past their prompts."""
    load = ["bench", "serve", "--server", address, f"--concurrency={batch}", "--temperature=0"]
    load += [f"--prompt-tokens={options.prompt_tokens}", f"--output-tokens={options.output_tokens}"]
    # A small model can end one request before the last has begun. More requests then fill in.
    for rounds in 1, 4, 16:
        if speed := run_json(*load, f"--requests={rounds * batch}")[0]["steady_tokens_per_s"]:
            return float(speed)
    raise Failure(f"{batch} requests never decoded at once, so raise --output-tokens")


def measure(options: argparse.Namespace, size: int) -> Measurement:
    command, log = serve_command(options, size), options.out / f"size-{size}.log"
    is_random = "--random-weights" in options.serve
    request = ["--prompt-ids", PROMPT_IDS] if is_random else ["--prompt", PROMPT]
    request += ["--logprobs", "--temperature=0", "--ignore-eos", f"--max-tokens={CHECKED_TOKENS}"]
    with launched(command, log, options.start_timeout) as address:
        ranks = run_json("status", "--server", address)[0]["ranks"]
        (completion,) = run_json("generate", "--server", address, *request)
        speeds = {batch: decode_speed(options, address, batch) for batch in (1, options.batch)}
    # A GPU goes by its PCI address, as its number depends on which others the rank can see.
    devices = [(rank["host"], re.sub(r"^cuda:\d+", "cuda", rank["device"])) for rank in ranks]
    return Measurement(size, devices, completion, speeds)


def logprob_error(one: dict[str, Any], other: dict[str, Any]) -> float:
    """The root mean square, up to and with the first token where a near tie parts the two."""
    same = len(os.path.commonprefix([one["token_ids"], other["token_ids"]]))
    ours, theirs = (each["prompt_logprobs"] + each["logprobs"][: same + 1] for each in (one, other))
    if None in ours + theirs:  # JSON has no infinity.
        return math.inf
    return math.dist(ours, theirs) / math.sqrt(len(ours))


def report_size(
    report: Report, result: Measurement, base: Measurement, limit: float | None
) -> bool:
    """Whether the size agrees with the base."""
    if limit is None:
        limit = CPU_TOLERANCE if result.devices[0][1].startswith("cpu") else GPU_TOLERANCE
    error = logprob_error(result.completion, base.completion)
    agrees = error <= limit
    verdict = f"{error:.1e} ≤ {limit:g}" if agrees else f"DISAGREES: {error:.1e} > {limit:g}"
    cells = [f"{len(set(result.devices))}{', shared' if result.shares_device() else ''}"]
    for batch, speed in result.tokens_per_s.items():
        cells += [f"{speed:.1f}", f"{result.efficiency(base, batch):.0%}"]
    report.cells(str(result.size), *cells, "the reference" if result is base else verdict)
    return agrees


def draw(results: list[Measurement], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    speed, efficiency = figure.subplots(1, 2)
    sizes = [result.size for result in results]
    for batch in results[0].tokens_per_s:
        speed.plot(sizes, [each.tokens_per_s[batch] for each in results], "o-")
        shares = [100 * each.efficiency(results[0], batch) for each in results]
        efficiency.plot(sizes, shares, "o-", label=f"batch {batch}")
    labels = [f"{each.size}\nshared" if each.shares_device() else each.size for each in results]
    for axes, unit in (speed, "tokens a second"), (efficiency, "efficiency, %"):
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, labels)
        axes.minorticks_off()
        axes.set(xlabel="ranks", ylabel=unit, ylim=(0, None))
    efficiency.legend()
    figure.suptitle(title, parse_math=False, wrap=True, fontsize="medium")
    figure.savefig(path, dpi=100)


def caption(results: list[Measurement], passed: bool, options: argparse.Namespace) -> list[str]:
    """What the reader of the table or the plot must know."""
    name, device = Path(options.model).name, results[0].devices[0][1]
    weights = " with random weights" if "--random-weights" in options.serve else ""
    lines = [f"{name}{weights} on {device}."]
    lines += [f"Efficiency is the speed for each rank, against that at size {results[0].size}."]
    if any(result.shares_device() for result in results):
        lines += [SHARED]
    return lines if passed else [*lines, "NOT EVERY SIZE PASSED."]


def run_sizes(options: argparse.Namespace) -> bool:
    head_count = plan(options, 1)["ranks"][0]["heads"]["count"]
    report = Report(options.out / "scaling.md")
    (options.out / "scaling.png").unlink(missing_ok=True)
    report.line(f"Decode, {options.output_tokens} tokens after prompts of {options.prompt_tokens}:")
    speeds = [
        f"batch {n} {unit}" for n in (1, options.batch) for unit in ("tokens/s", "efficiency")
    ]
    report.heading("ranks", "devices", *speeds, "logprob error, rms")
    results: list[Measurement] = []
    passed, blanks = True, [""] * (1 + len(speeds))
    for size in options.sizes:
        try:
            if size > head_count:
                report.cells(str(size), *blanks, f"skipped: the model has {head_count} heads")
            elif not (planned := plan(options, size))["fits"]:
                report.cells(str(size), *blanks, f"skipped: does not fit {planned['device']}")
            else:
                results.append(measure(options, size))
                passed &= report_size(report, results[-1], results[0], options.tolerance)
        except Failure as failure:
            report.cells(str(size), *blanks, f"FAILED: {failure}")
            passed = False
    if not results:
        raise Failure("no size has run")
    text = "\n".join(caption(results, passed, options))
    report.line(f"\n{text}")
    draw(results, text, options.out / "scaling.png")
    return passed


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(part) for part in text.split(",")})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/scaling", description=__doc__, allow_abbrev=False)
    add, default = parser.add_argument, " (default: %(default)s)"
    add("--model", required=True, help="a checkpoint folder or a hub name, on every node")
    add("--sizes", type=counts, default="1,2,4,8", help="ranks in each group" + default)
    launcher = "put before `lockstep serve`, with {nodes}, {ranks} and {ranks_per_node} filled in"
    add("--launcher", type=shlex.split, default="", metavar="TEMPLATE", help=launcher)
    add("--gpus-per-node", type=count, default=8, help="decides {nodes}" + default)
    add("--gpu-memory", help="as for `lockstep plan`; give it where this host has no such GPU")
    add("--out", type=Path, default="scaling", help="a folder that rank 0 also sees" + default)
    add("--batch", type=count, default=16, help="measured besides 1" + default)
    add("--prompt-tokens", type=count, default=32, help="in each request" + default)
    add("--output-tokens", type=count, default=128, help="in each request" + default)
    limits = f"(default: {GPU_TOLERANCE}, on the CPU {CPU_TOLERANCE})"
    add("--tolerance", type=float, help=f"for the logprobs' root mean square error {limits}")
    add("--start-timeout", type=count, default=1800, help="seconds to queue and load" + default)
    options, further = parser.parse_known_args()
    if options.batch == 1:
        parser.error("--batch 1 is always measured; name a larger one")
    # The same small cache at every size, so that a size is skipped only if this load cannot run.
    kv_tokens = options.batch * (options.prompt_tokens + options.output_tokens + SPARE_TOKENS)
    options.serve = ["--listen=127.0.0.1:0", f"--max-batch={options.batch}"]
    options.serve += [f"--kv-tokens={kv_tokens}", *(word for word in further if word != "--")]
    return options


def main() -> None:
    options = parse_options()
    os.environ.setdefault("LOCKSTEP_CLUSTER_TOKEN", secrets.token_hex(16))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        passed = run_sizes(options)
    except (Failure, OSError) as failure:
        sys.exit(f"tools/scaling: {failure}")
    except KeyboardInterrupt:
        sys.exit("tools/scaling: interrupted")
    print(f"\nThe table, the plot and the groups' logs are in {options.out}.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
