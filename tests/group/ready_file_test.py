"""The ready file exists while its server takes requests, and only then."""

import os
import signal
import stat

import pytest

from tests.support.cluster import Cluster
from tests.support.program import Group, Server

NO_CORE = ["prlimit", "--core=0"]


@pytest.mark.parametrize("port", ["clients", "ranks"])
def test_a_second_start_that_fails_on_a_port_leaves_the_file(port, model, tmp_path):
    ready_file = tmp_path / "ready"
    with Cluster(model, 2, ready_file=ready_file) as cluster:
        address = cluster.start().address
        second = cluster.launch(0, listen=address if port == "clients" else "127.0.0.1:0")
        assert second.wait() == 1 and "the port is taken" in second.log()
        assert ready_file.read_text() == address + "\n"
    assert list(tmp_path.iterdir()) == []


def test_a_stale_file_goes_before_the_model_loads(model, tmp_path):
    (tmp_path / "ready").write_text("127.0.0.1:1\n")
    with Server(tmp_path / "no model", ready_file=tmp_path / "ready") as server:
        assert server.wait() == 2
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_stops_leaves_its_successors_file(model, tmp_path):
    ready_file = tmp_path / "ready"
    with (
        Group(model, ready_file=ready_file) as first,
        Group(model, ready_file=ready_file) as second,
    ):
        first.process.terminate()
        assert first.wait() == 0
        assert ready_file.read_text() == second.address + "\n"


# A failed assertion aborts.
@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGSEGV, signal.SIGQUIT])
def test_a_crash_removes_the_file(number, model, tmp_path):
    environment = {"ASAN_OPTIONS": "handle_segv=0", "TSAN_OPTIONS": "handle_segv=0"}
    under = ["env", "--default-signal=QUIT", *NO_CORE]
    with Group(model, environment, under=under, ready_file=tmp_path / "ready") as group:
        group.process.send_signal(number)
        assert group.wait() == -number
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGALRM", "SIGXCPU", "SIGRTMAX"])
def test_any_signal_that_ends_the_process_removes_the_file(name, model, tmp_path):
    with Group(model, under=NO_CORE, ready_file=tmp_path / "ready") as group:
        group.process.send_signal(signal.Signals[name])
        assert group.wait() == -signal.Signals[name]
    assert list(tmp_path.iterdir()) == []


def test_a_signal_that_ends_nothing_leaves_the_file(model, tmp_path):
    under = ["env", "--ignore-signal=USR1"]
    with Group(model, under=under, ready_file=tmp_path / "ready") as group:
        for number in [signal.SIGUSR1, signal.SIGWINCH, signal.SIGCONT, signal.SIGCHLD]:
            group.process.send_signal(number)
        assert group.client.status() and (tmp_path / "ready").exists()


def test_a_pipe_is_refused_and_left_alone(model, tmp_path):
    os.mkfifo(tmp_path / "ready")
    with Server(model, ready_file=tmp_path / "ready") as server:
        assert server.process.stdout.readline() == ""
        assert server.wait() == 2 and "not a regular file" in server.log()
    assert stat.S_ISFIFO((tmp_path / "ready").stat().st_mode)
