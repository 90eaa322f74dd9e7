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

from tests.support.client import CALL_TIMEOUT_S, Client, Completion, endless, wait_until
from tests.support.program import Group

STOPS = int(os.environ.get("LOCKSTEP_STOPS", "4"))
CLIENTS, PAUSED_TOKENS = 20, 400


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
def paused_client(address):
    command = [sys.executable, "-m", "tests.support.paused_client", address, str(PAUSED_TOKENS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield process
        finally:
            process.kill()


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
