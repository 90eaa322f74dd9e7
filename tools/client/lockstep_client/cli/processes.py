"""Programs that a command starts, and that never outlive it."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO

from lockstep_client.cli.command import DEFAULT_MODEL
from lockstep_client.errors import LockstepError

# Longer than a group's default drain.
EXIT_TIMEOUT_S = 40


@contextlib.contextmanager
def child(
    command: list[str], environment: Mapping[str, str], stdout: int | IO[str]
) -> Iterator["subprocess.Popen[str]"]:
    """Runs where Ctrl-C does not reach. It is told to stop at the end; Ctrl-C then kills it."""
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "TERM", "--", *command],
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                process.wait(EXIT_TIMEOUT_S)
            process.kill()


@dataclass(frozen=True)
class Group:
    address: str
    process: "subprocess.Popen[str]"


@contextlib.contextmanager
def own_group(options: argparse.Namespace, api_key: str, *defaults: str) -> Iterator[Group]:
    """A group on loopback, once it is ready. An empty key lets anyone on this host use it."""
    program = shutil.which(os.environ.get("LOCKSTEP_BINARY", "lockstep"))
    if not program:
        raise LockstepError("cannot find `lockstep`: put it on PATH, or name it in LOCKSTEP_BINARY")
    command = [program, "serve", "--model", options.model or DEFAULT_MODEL]
    command += ["--listen", "127.0.0.1:0", *defaults, *(["--tp", options.tp] if options.tp else [])]
    with child(command + options.serve, {"LOCKSTEP_API_KEY": api_key}, subprocess.PIPE) as process:
        assert process.stdout
        for line in process.stdout:
            if line.startswith("ready "):
                yield Group(line.split()[1], process)
                return
            print(line, end="")  # Such as its --help.
        status = process.wait()
        sys.exit(status if status >= 0 else f"lockstep serve was ended by signal {-status}")
