"""Runs the commands of the installed Python package."""

import subprocess
import sys
from pathlib import Path

from tests.support.program import START_TIMEOUT_S, environment_with


def command_line(name, *arguments):
    return [Path(sys.executable).with_name(f"lockstep-{name}"), *map(str, arguments)]


def run_command(name, *arguments, stdin="", environment=None):
    return subprocess.run(
        command_line(name, *arguments),
        env=environment_with(environment),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=START_TIMEOUT_S,
    )


def start_command(name, *arguments, environment=None, **keywords):
    return subprocess.Popen(
        command_line(name, *arguments), env=environment_with(environment), **keywords
    )
