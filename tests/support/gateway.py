"""Runs lockstep-gateway, and with it the real SMG, on loopback and cut off from the hub."""

import contextlib
import select
import socket
import subprocess
import tempfile
from pathlib import Path

import openai

from tests.support.client import CALL_TIMEOUT_S
from tests.support.client_commands import start_command
from tests.support.program import EXIT_TIMEOUT_S, START_TIMEOUT_S, children


class Gateway(contextlib.AbstractContextManager):
    """One that is ready. `client` is OpenAI's, with no retries to hide a failure."""

    def __init__(self, *arguments):
        self._resources = stack = contextlib.ExitStack()
        # SMG ignores HF_HUB_OFFLINE, so its hub is a port of ours that refuses connections.
        hub = stack.enter_context(socket.socket())
        hub.bind(("127.0.0.1", 0))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "HF_HOME": scratch,
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        self._log_path = Path(scratch, "log")
        with self._log_path.open("w") as log:
            pipes = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
            self.process = start_command(
                "gateway", "--port", 0, *arguments, environment=self.environment, **pipes
            )
        readable, _, _ = select.select([self.process.stdout], [], [], START_TIMEOUT_S)
        line = self.process.stdout.readline() if readable else ""
        if not line.startswith("ready "):
            self.__exit__()
            raise AssertionError("the gateway did not start")
        self.url = line.split()[1]
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key="none",
            max_retries=0,
            timeout=CALL_TIMEOUT_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        stack.enter_context(self.client)

    def __exit__(self, *_):
        self.process.terminate()
        with self._resources, self.process.stdout:
            self.wait()
            print(self.log())

    def wait(self):
        return self.process.wait(EXIT_TIMEOUT_S)

    def log(self):
        return self._log_path.read_text(errors="replace")

    def pids(self):
        """Of SMG, and of the ranks of a group that the command has started."""
        started = children(self.process.pid)
        return started + [rank for leader in started for rank in children(leader)]

    def listening_hosts(self):
        table = subprocess.check_output(["ss", "-Hltunp"], text=True, timeout=EXIT_TIMEOUT_S)
        owners = [f"pid={pid}," for pid in self.pids()]
        ours = [row.split() for row in table.splitlines() if any(pid in row for pid in owners)]
        return [row[4].rpartition(":")[0] for row in ours]
