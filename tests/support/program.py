"""Runs the program under test, on loopback alone and never without a time limit."""

import contextlib
import os
import re
import select
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.client import Client, binary, values

START_TIMEOUT_S = 180
EXIT_TIMEOUT_S = 60
SECRETS = ["LOCKSTEP_API_KEY", "LOCKSTEP_CLUSTER_TOKEN"]
# For tests that measure memory. AddressSanitizer otherwise keeps 256 MiB that has been freed.
LEAN_SANITIZER = {"ASAN_OPTIONS": "quarantine_size_mb=1"}


def public_data(name):
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA does not name a folder of public models")
    return Path(os.environ["LOCKSTEP_TEST_DATA"]) / name


def environment_with(changes):
    """This process's, with `changes`; a value of None removes its variable."""
    merged = {**os.environ, "HF_HUB_OFFLINE": "1", **dict.fromkeys(SECRETS), **(changes or {})}
    return {name: value for name, value in merged.items() if value is not None}


def lockstep(*arguments, environment=None, stdin="", under=()):
    """Runs a command to its end."""
    return subprocess.run(
        [*map(str, under), binary(), *map(str, arguments)],
        env=environment_with(environment),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=START_TIMEOUT_S,
    )


def spawn(*arguments, environment=None, stderr=None, under=()):
    """Starts a command `under` a launcher, with a pipe from its standard output."""
    return subprocess.Popen(
        [*map(str, under), binary(), *map(str, arguments)],
        env=environment_with(environment),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
    )


class Server:
    """A launched `lockstep serve`. Options are keywords: max_batch=4 is --max-batch 4.

    As a context manager it ends with SIGTERM and demands a clean exit, which is also where the
    sanitizers report. A test that expects another end calls `wait` first.
    """

    def __init__(self, model, environment=None, under=(), **options):
        options = {"model": model, "device": "cpu", "listen": "127.0.0.1:0", **options}
        flags = []
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            flags += [flag] if value is True else [flag, value]
        # Killing a client of MPS can leave the GPU unusable for its other clients.
        self._may_kill = "CUDA_MPS_PIPE_DIRECTORY" not in environment_with(environment)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._has_been_awaited = False
        self._has_http = "http_listen" in options
        self.client = None
        self.started_s = time.monotonic()
        self.process = spawn(
            "serve", *flags, environment=environment, stderr=self._log, under=under
        )

    def await_ready(self):
        readable, _, _ = select.select([self.process.stdout], [], [], START_TIMEOUT_S)
        line = self.process.stdout.readline() if readable else ""
        if not line.startswith("ready "):
            self.process.terminate()
            pytest.fail(f"the group did not start, and exited with {self.wait()}:\n{self.log()}")
        self.address = line.split()[1]
        if self._has_http:
            word, self.http_address = self.process.stdout.readline().split()
            assert word == "http"
        self.client = Client(self.address)

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        if self.client:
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
        """What the process and the ranks that it has spawned have written to stderr."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait(self):
        """The process's exit status."""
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


class Group(Server):
    """A server that is ready."""

    def __init__(self, model, environment=None, **options):
        super().__init__(model, environment, **options)
        self.await_ready()


def prompt_logprobs(model, ids, **options):
    """Of each id but the first, from a small group that is started for them."""
    with Group(model, max_batch=1, kv_tokens=len(ids) + 16, **options) as group:
        return values(
            group.client.generate(ids, max_tokens=1, prompt_logprobs=True).prompt_logprobs
        )


def _process_fields(pid):
    """Those of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    try:
        return _process_fields(pid)[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid):
    def is_child(other):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return int(_process_fields(other)[1]) == pid

    return [int(name) for name in os.listdir("/proc") if name.isdigit() and is_child(name)]


def resident_mib(pid):
    return int(_process_fields(pid)[21]) * os.sysconf("SC_PAGESIZE") / 2**20


def peak_mib(group):
    status = Path(f"/proc/{group.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def cpu_time_s(pid):
    return sum(map(int, _process_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def io_count(pid, name):
    """Of /proc/PID/io: `syscr` counts read calls, and `read_bytes` what came from storage."""
    lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[name])


def error_line(result, status):
    """The one line with which a command has failed."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr
