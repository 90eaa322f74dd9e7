"""Runs the program under test, on loopback alone and never without a time limit."""

import os
import select
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.client import Client, binary

START_TIMEOUT_S = 180
EXIT_TIMEOUT_S = 60


def public_data(name):
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA does not name a folder of public models")
    return Path(os.environ["LOCKSTEP_TEST_DATA"]) / name


def _environment(changes):
    """This process's, with `changes`; a value of None removes its variable."""
    merged = {**os.environ, "HF_HUB_OFFLINE": "1", "LOCKSTEP_API_KEY": None, **(changes or {})}
    return {name: value for name, value in merged.items() if value is not None}


def lockstep(*arguments, environment=None, stdin=""):
    """Runs a command to its end."""
    return subprocess.run(
        [binary(), *map(str, arguments)],
        env=_environment(environment),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=START_TIMEOUT_S,
    )


class Group:
    """A `lockstep serve` that is ready. Options are keywords: max_batch=4 is --max-batch 4.

    As a context manager it ends with SIGTERM and demands a clean exit, which is also where the
    sanitizers report. A test that expects another end calls `wait` first.
    """

    def __init__(self, model, environment=None, **options):
        options = {"model": model, "device": "cpu", "listen": "127.0.0.1:0", **options}
        command = [binary(), "serve"]
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            command += [flag] if value is True else [flag, str(value)]
        environment = _environment(environment)
        # Killing a client of MPS can leave the GPU unusable for its other clients.
        self._may_kill = "CUDA_MPS_PIPE_DIRECTORY" not in environment
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._has_been_awaited = False
        self.started_s = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        readable, _, _ = select.select([self.process.stdout], [], [], START_TIMEOUT_S)
        line = self.process.stdout.readline() if readable else ""
        if not line.startswith("ready "):
            self.process.terminate()
            pytest.fail(f"the group did not start, and exited with {self.wait()}:\n{self.log()}")
        self.address = line.split()[1]
        self.client = Client(self.address)

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        self.client.channel.close()
        expects_clean_exit = not self._has_been_awaited
        self.process.terminate()
        status, log = self.wait(), self.log()
        self._log.close()
        self.process.stdout.close()
        if error_type:
            print(log)
        else:
            assert status == 0 or not expects_clean_exit, log
            assert "Sanitizer" not in log and "runtime error" not in log, log

    def log(self):
        """What all ranks have written to stderr."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait(self):
        """The leader's exit status."""
        self._has_been_awaited = True
        try:
            return self.process.wait(EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            if self._may_kill:
                self.process.kill()
                self.process.wait()
            pytest.fail(f"the group has not exited in {EXIT_TIMEOUT_S} s:\n{self.log()}")

    def pids(self):
        return [rank.pid for rank in self.client.status().ranks]
