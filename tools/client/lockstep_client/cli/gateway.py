"""lockstep-gateway: OpenAI's HTTP API on loopback, from the SMG gateway in front of groups."""

import argparse
import contextlib
import http.client
import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from typing import Any

from lockstep_client import Client, LockstepError
from lockstep_client.cli.command import Command, say
from lockstep_client.cli.processes import child, own_group

HOST = "127.0.0.1"
START_TIMEOUT_S = 120
POLL_PERIOD_S = 0.1
REPLY_TIMEOUT_S = 10
SMG_OPTIONS = {
    # Both of its servers listen on every interface unless they are told otherwise.
    "--host": HOST,
    "--prometheus-host": HOST,
    "--log-level": "warn",
    "--worker-startup-check-interval": 1,
    "--health-check-interval-secs": 5,
    "--shutdown-grace-period-secs": 25,
}


def _reserve_port(port: int, flag: str, stack: contextlib.ExitStack) -> int:
    """The socket stays bound, so that no other program is handed the port. SMG can still listen."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((HOST, port))
    except (OSError, OverflowError) as error:
        raise ValueError(f"{flag} {port}: {error}") from None
    return int(holder.getsockname()[1])


def _get(port: int, path: str) -> Any:
    """The gateway's JSON, or None while it has none to give."""
    connection = http.client.HTTPConnection(HOST, port, timeout=REPLY_TIMEOUT_S)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status == http.HTTPStatus.OK:
            return json.load(response)
    return None


def _is_ready(port: int, group_count: int) -> bool:
    readiness = _get(port, "/readiness")
    return bool(readiness) and readiness["healthy_workers"] == group_count


def _check_alive(processes: dict[str, "subprocess.Popen[str]"]) -> None:
    for name, process in processes.items():
        if process.poll() is not None:
            raise LockstepError(f"{name} has exited with status {process.returncode}")


def _model_name(address: str) -> str:
    with Client(address, api_key="", timeout_s=REPLY_TIMEOUT_S) as client:
        try:
            return client.status().model
        except LockstepError as error:
            raise LockstepError(f"the gateway cannot use {address}: {error}") from None


def _serve(options: argparse.Namespace) -> None:
    if options.server and (options.model or options.tp or options.serve):
        raise ValueError("give either --server, or --model and the options of a group")
    if not importlib.util.find_spec("smg"):
        raise LockstepError("SMG is missing: install this package with its extra, [gateway]")
    if os.environ.get("LOCKSTEP_API_KEY"):
        say("LOCKSTEP_API_KEY is not used: SMG sends none, and anyone on this host can connect")
    with contextlib.ExitStack() as stack:
        port = _reserve_port(options.port, "--port", stack)
        metrics_port = _reserve_port(options.metrics_port, "--metrics-port", stack)
        addresses, processes = list(dict.fromkeys(options.server or ())), {}
        if not addresses:
            group = stack.enter_context(own_group(options, api_key=""))
            addresses, processes = [group.address], {"the group": group.process}
        models = sorted({_model_name(address) for address in addresses})

        settings = {**SMG_OPTIONS, "--port": port, "--prometheus-port": metrics_port}
        command = [sys.executable, "-m", "smg"]
        command += ["launch", *(f"{flag}={value}" for flag, value in settings.items())]
        command += ["--worker-urls", *(f"grpc://{address}" for address in addresses)]
        environment = {"PYTHONSAFEPATH": "1"}  # Or -m would import from the current folder.
        processes["the gateway"] = stack.enter_context(child(command, environment, sys.stderr))

        deadline_s = time.monotonic() + START_TIMEOUT_S
        while not _is_ready(port, len(addresses)):
            _check_alive(processes)
            if time.monotonic() > deadline_s:
                raise LockstepError(f"the gateway is not ready after {START_TIMEOUT_S} s")
            time.sleep(POLL_PERIOD_S)
        say(f"serving {', '.join(models)} to OpenAI clients; Ctrl-C stops")
        with contextlib.suppress(KeyboardInterrupt):
            print(f"ready http://{HOST}:{port}/v1", flush=True)
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)  # Until either exits.
        _check_alive(processes)


def main() -> None:
    command = Command(
        "lockstep-gateway",
        "Serve OpenAI's chat and text completions on loopback, until SIGTERM or SIGINT.",
        "--tp 2 --port 8000 -- --max-context 4096",
    )
    add = command.add_argument
    add("--server", action="append", metavar="HOST:PORT", help="a running group; may be repeated")
    add("--port", type=int, default=8000, metavar="N", help="0 picks one (default: 8000)")
    add("--metrics-port", type=int, default=0, metavar="N", help="SMG's own (default: a free one)")
    command.run(_serve)
