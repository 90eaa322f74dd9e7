"""Two ranks that share the card take little longer for a step than one rank does."""

import json

from tests.support.program import lockstep
from tests.support.shapes import SHAPES, write_config

MAX_RATIO = 1.07


def step_ms(model, tp, environment):
    options = ["--model", model, "--random-weights", "--tp", tp, "--share-gpu", "--json"]
    options += ["--batch", 1, "--context", 128, "--max-batch", 1, "--kv-tokens", 1024]
    result = lockstep("bench", "decode", *options, environment=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[0])["step_ms"]


def test_the_8b_on_two_ranks(gpu, mps_environment, report, tmp_path):
    model = write_config(tmp_path, SHAPES["8B"])
    alone_ms, shared_ms = step_ms(model, 1, None), step_ms(model, 2, mps_environment)
    report(f"one rank {alone_ms:.3f} ms, two {shared_ms:.3f} ms: {shared_ms / alone_ms:.3f} times")
    assert shared_ms <= MAX_RATIO * alone_ms
