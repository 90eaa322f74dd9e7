"""A command that is not a server stops quietly on a signal, on every node."""

import contextlib
import signal
import subprocess

import pytest

from tests.support.cluster import TOKEN, free_port
from tests.support.program import EXIT_TIMEOUT_S, spawn

GENERATE = ["generate", "--prompt", "a", "--ignore-eos", "--temperature", 5]
COMMANDS = {
    "generate": [*GENERATE, "--model", "MODEL", "--device", "cpu"],
    "decode": ["bench", "decode", "--steps", 100000, "--model", "MODEL", "--device", "cpu"],
    "control": ["bench", "control", "--steps", 10000000],
}


@contextlib.contextmanager
def busy_nodes(command, model):
    arguments = [model if each == "MODEL" else each for each in COMMANDS[command]]
    arguments += ["--tp", 4, "--nodes", 2, "--leader", f"127.0.0.1:{free_port()}", "--node-rank"]
    with contextlib.ExitStack() as stack:
        nodes = []
        for index in range(2):
            node = spawn(*arguments, index, environment=TOKEN, stderr=subprocess.PIPE)
            nodes.append(stack.enter_context(node))
            stack.callback(node.kill)
        last_line = "have joined" if command == "control" else "is up"
        assert any(last_line in line for line in nodes[0].stderr)
        yield nodes


def assert_quiet_stop(nodes, number):
    assert [node.wait(EXIT_TIMEOUT_S) for node in nodes] == [-number, 0]
    for node in nodes:
        log = node.stderr.read()
        assert "error" not in log and "warning" not in log, log


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("signalled", "number"), [(0, signal.SIGTERM), (1, signal.SIGTERM), (0, signal.SIGHUP)]
)
def test_a_signal_stops_every_node(command, signalled, number, long_model):
    with busy_nodes(command, long_model) as nodes:
        nodes[signalled].send_signal(number)
        assert_quiet_stop(nodes, number)


def test_so_does_a_reader_that_leaves(long_model):
    with busy_nodes("generate", long_model) as nodes:
        nodes[0].stdout.close()
        assert_quiet_stop(nodes, signal.SIGPIPE)
