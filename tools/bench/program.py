"""Runs the `lockstep` that LOCKSTEP_BINARY names, or else the one built in this checkout."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

TIMEOUT_S = 1800


class Failure(Exception):
    """One line that names the cause."""


def binary() -> str:
    """An absolute path, so that other hosts find it on a shared file system."""
    name = os.environ.get("LOCKSTEP_BINARY") or Path(__file__).parents[2] / "bazel-bin/lockstep"
    found = shutil.which(str(name))
    if not found:
        raise Failure(f"{name} is not a program; build it, or set LOCKSTEP_BINARY")
    return os.path.abspath(found)


def run_json(*arguments: object) -> list[dict[str, Any]]:
    """The lines that a command prints with --json."""
    command = [binary(), *map(str, arguments), "--json"]
    try:
        run = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"`lockstep {arguments[0]}` has not ended in {TIMEOUT_S} s") from None
    if run.returncode:
        last_line = run.stderr.strip().rpartition("\n")[2]
        cause = last_line.split(" error: ", 1)[-1]
        raise Failure(cause or f"`lockstep {arguments[0]}` ended with status {run.returncode}")
    return [json.loads(line) for line in run.stdout.split("\n") if line]
