"""Draining, and ranks that die or fall silent."""

import os
import queue
import re
import signal
import socket
import time

import pytest
from grpc import StatusCode

from tests.support.client import SERVICE, endless, failure, finish, wait_until
from tests.support.program import Group, children, cpu_time_s, is_alive, spawn

STALLED = "this rank itself stalled"


def assert_all_exit(pids):
    wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("signalled", [1, 3], ids=["leader", "every rank"])
def test_a_signal_lets_accepted_requests_finish(number, signalled, long_model, tmp_path):
    ready_file = tmp_path / "ready"
    with Group(long_model, tp=3, max_batch=1, ready_file=ready_file, drain_timeout=600) as group:
        client, pids = group.client, group.pids()
        assert ready_file.read_text() == group.address + "\n"
        running, queued = client.start_streaming(endless()), client.start(endless(max_tokens=50))
        client.wait_for_load(1, waiting=1)
        for pid in pids[:signalled]:
            os.kill(pid, number)

        wait_until(lambda: "draining" in group.log())
        assert not ready_file.exists()
        code, details = failure(client.run, endless(max_tokens=1))
        assert code == StatusCode.UNAVAILABLE and "draining" in details
        running.cancel()
        assert len(finish(queued).ids) == 50
        # The leader exits with 0 only if every follower has.
        assert group.wait() == 0
        assert not any(map(is_alive, pids))


def test_a_hangup_is_ignored_under_nohup(model):
    with Group(model, tp=2, under=["nohup"]) as group:
        for pid in group.pids():
            os.kill(pid, signal.SIGHUP)
        assert len(group.client.run(endless(max_tokens=200)).ids) == 200
        assert "draining" not in group.log()


def test_a_call_that_begins_during_the_drain_does_not_prolong_it(long_model):
    with Group(long_model, drain_timeout=600) as group:
        client, nothing = group.client, queue.Queue()
        running = client.start_streaming(endless())
        group.process.terminate()
        wait_until(lambda: "draining" in group.log())
        assert client.status().running_requests == 1
        # Its request never comes, so it stands for polls that always overlap.
        poll = client.channel.stream_unary(SERVICE + "GetStatus").future(iter(nothing.get, None))
        try:
            assert client.status().running_requests == 1
            running.cancel()
            assert group.wait() == 0
            assert poll.code() == StatusCode.UNAVAILABLE
        finally:
            nothing.put(None)


def test_the_drain_has_a_time_limit(long_model):
    with Group(long_model, tp=2, drain_timeout=0.3) as group:
        stream = group.client.start_streaming(endless())
        group.process.terminate()
        code, details = failure(list, stream)
        assert code == StatusCode.UNAVAILABLE and "draining" in details
        assert group.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_follower_fails_requests_and_ends_the_group(number, long_model):
    with Group(long_model, tp=3, max_batch=1, rank_timeout=2) as group:
        client, pids = group.client, group.pids()
        streams = [client.start_streaming(endless()), client.start(endless())]
        client.wait_for_load(1, waiting=1)
        os.kill(pids[2], number)
        for stream in streams:
            code, details = failure(list, stream)
            assert code == StatusCode.UNAVAILABLE
            assert f"rank 2 on {socket.gethostname()}" in details
        assert group.wait() == 1
        assert_all_exit(pids)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_an_idle_group_notices_a_lost_follower(number, model, tmp_path):
    with Group(model, tp=2, rank_timeout=2, ready_file=tmp_path / "ready") as group:
        pids = group.pids()
        os.kill(pids[1], number)
        assert group.wait() == 1
        assert "rank 1" in group.log()
        assert not (tmp_path / "ready").exists()
        assert_all_exit(pids)


def test_a_killed_leader_leaves_no_follower(long_model):
    with Group(long_model, tp=3) as group:
        pids, stream = group.pids(), group.client.start_streaming(endless())
        group.process.kill()
        assert failure(list, stream)[0] == StatusCode.UNAVAILABLE
        assert group.wait() == -signal.SIGKILL
        assert_all_exit(pids)


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGTERM])
def test_an_interrupted_generate_leaves_no_follower(number, long_model):
    arguments = ["--model", long_model, "--device", "cpu", "--tp", 2, "--prompt", "a"]
    with spawn("generate", *arguments, "--ignore-eos", "--temperature", 5) as process:
        try:
            assert process.stdout.read(1)
            followers = children(process.pid)
            if number == signal.SIGPIPE:
                process.stdout.close()
            else:
                process.send_signal(number)
            assert process.wait(30) == -number
        finally:
            process.kill()
    assert len(followers) == 1
    assert_all_exit(followers)


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_followers_give_up_on_a_stopped_leader_which_blames_itself(is_busy, long_model):
    with Group(long_model, tp=3, rank_timeout=2) as group:
        pids, stream = group.pids(), is_busy and group.client.start_streaming(endless())
        group.process.send_signal(signal.SIGSTOP)
        try:
            assert_all_exit(pids[1:])
        finally:
            group.process.send_signal(signal.SIGCONT)
        assert group.wait() == 1
        assert "lost rank 0" in group.log()
        assert re.findall(f"error: rank 0: ({STALLED})?", group.log()) == [STALLED]
        assert not is_busy or STALLED in failure(list, stream)[1]


def test_an_idle_group_uses_no_cpu_and_outlasts_its_timeouts(model):
    with Group(model, tp=2, rank_timeout=2, step_timeout=2) as group:
        pids, ids = group.pids(), group.client.run(endless(max_tokens=5)).ids
        before_s = sum(map(cpu_time_s, pids))
        time.sleep(3)
        assert sum(map(cpu_time_s, pids)) - before_s < 0.15
        assert group.client.run(endless(max_tokens=5)).ids == ids
