"""A stop under load breaks no stream. LOCKSTEP_STOPS sets how many are tried."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode

from tests.support.client import CALL_TIMEOUT_S, Client, Completion, endless, finish, wait_until
from tests.support.program import Group

STOPS = int(os.environ.get("LOCKSTEP_STOPS", "4"))
CLIENTS, PAUSED_TOKENS = 20, 400
PING = b"\0\0\x08\x06" + bytes(13)  # A frame of HTTP/2.


def keep_busy(address, seed, under_way):
    """Calls until it has been refused a few times, each time before the stream's first message."""
    lengths, whole_count, refusal_count = random.Random(seed), 0, 0
    with Client(address) as client:
        while refusal_count < 20:
            length, messages = lengths.randint(1, 40), []
            try:
                for message in client.start(endless(max_tokens=length)):
                    messages.append(message)
            except grpc.RpcError as error:
                assert (error.code(), messages) == (StatusCode.UNAVAILABLE, []), error.details()
                refusal_count += 1
                continue
            assert len(Completion(messages).ids) == length and not refusal_count
            whole_count += 1
            if whole_count == 1:
                under_way.release()


@contextlib.contextmanager
def stopped(*arguments):
    """A Python process that has stopped itself."""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            change = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert change.si_code == os.CLD_STOPPED
            yield process
        finally:
            process.kill()


def paused_client(address):
    return stopped("-m", "tests.support.paused_client", address, str(PAUSED_TOKENS))


@pytest.mark.parametrize("stop", range(STOPS))
def test_a_stop_breaks_no_stream(stop, model):
    under_way = threading.Semaphore(0)
    with (
        ThreadPoolExecutor(CLIENTS) as pool,
        Group(model, tp=1 + stop % 2, max_batch=16, drain_timeout=600) as group,
        paused_client(group.address) as paused,
    ):
        seeds = range(stop * CLIENTS, (stop + 1) * CLIENTS)
        busy = [pool.submit(keep_busy, group.address, seed, under_way) for seed in seeds]
        assert all(under_way.acquire(timeout=CALL_TIMEOUT_S) for _ in busy)
        group.process.terminate()
        for each in busy:
            each.result()
        wait_until(lambda: has_hung_up(group))
        paused.send_signal(signal.SIGCONT)
        assert paused.communicate(timeout=CALL_TIMEOUT_S)[0] == f"{PAUSED_TOKENS}\n"
        assert group.wait() == 0


def has_hung_up(group):
    with Client(group.address) as client, contextlib.suppress(grpc.RpcError):
        return not client.status()
    return True


def copy(source, target, flowing):
    with contextlib.suppress(OSError):
        while (data := source.recv(4096)) and flowing.wait():
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def test_the_end_of_a_stream_arrives_over_a_slow_link(model):
    """It is still in the server's socket when the client next pings."""
    upstream, downstream = threading.Event(), threading.Event()
    upstream.set()
    downstream.set()
    with (
        Group(model, drain_timeout=600) as group,
        socket.create_server(("127.0.0.1", 0)) as relay,
        socket.socket() as far,
        Client(f"127.0.0.1:{relay.getsockname()[1]}") as client,
    ):
        far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        far.connect(("127.0.0.1", int(group.address.split(":")[1])))
        connected = grpc.channel_ready_future(client.channel)
        with relay.accept()[0] as near:
            for way in [(near, far, upstream), (far, near, downstream)]:
                threading.Thread(target=copy, args=way, daemon=True).start()
            connected.result(CALL_TIMEOUT_S)
            downstream.clear()
            stream = client.start(endless(max_tokens=400, top_logprobs=20))
            wait_until(lambda: group.client.status().ranks[0].steps >= 400)
            group.process.terminate()
            wait_until(lambda: has_hung_up(group))
            far.sendall(PING)
            downstream.set()
            assert len(finish(stream).ids) == 400
            client.channel.close()
            assert group.wait() == 0


def test_idle_clients_do_not_hold_up_a_stop(model):
    with Group(model, drain_timeout=600) as group:
        assert group.client.status()
        with socket.create_connection(tuple(group.address.split(":"))) as silent:
            assert silent.recv(1)
            group.process.terminate()
            assert group.wait() == 0


def test_a_client_that_stays_paused_has_until_the_time_limit(model):
    with Group(model, drain_timeout=1) as group, paused_client(group.address):
        group.process.terminate()
        assert group.wait() == 0


FREEZE_AFTER_SMALL_CALLS = """
import os, signal, sys
from tests.support.client import Client
with Client(sys.argv[1]) as client:
    assert client.method("grpc.health.v1.Health.Check")() and client.status()
    os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_a_frozen_client_that_has_had_no_stream_does_not_hold_up_a_stop(model):
    with (
        Group(model, drain_timeout=600) as group,
        stopped("-c", FREEZE_AFTER_SMALL_CALLS, group.address),
    ):
        group.process.terminate()
        assert group.process.wait(20) == 0


def test_a_client_that_was_paused_well_before_the_stop_is_waited_for(model):
    with Group(model, drain_timeout=600) as group, paused_client(group.address) as paused:
        wait_until(lambda: group.client.status().open_calls == 0)
        group.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            group.process.wait(2)
        paused.send_signal(signal.SIGCONT)
        assert paused.communicate(timeout=CALL_TIMEOUT_S)[0] == f"{PAUSED_TOKENS}\n"
        assert group.wait() == 0
