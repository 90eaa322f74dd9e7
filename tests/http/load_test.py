"""Slow, stalled, pipelining and vanishing clients are bounded, and hold up nobody else."""

import contextlib
import resource
import select
import socket
import statistics
import struct
import time

import pytest

from tests.support.client import CALL_TIMEOUT_S, wait_until
from tests.support.monitor import scrape
from tests.support.program import LEAN_SANITIZER, peak_mib
from tests.support.web import (
    COMPLETIONS,
    Connection,
    encode,
    events,
    http_group,
    post,
    refusal,
)

ENDLESS = {"prompt": [1], "max_tokens": 200_000, "temperature": 0, "ignore_eos": True}
# About 400 kB of events.
WORDY = ENDLESS | {"max_tokens": 600, "logprobs": 20, "stream": True}
FOUR_MEGABYTES = "the thing " * 400_000


@pytest.fixture(scope="module")
def group(long_model):
    with http_group(long_model, LEAN_SANITIZER, max_batch=1) as shared:
        yield shared


def test_a_client_that_leaves_frees_its_slot_at_any_stage(group):
    for streams in (True, False):
        for resets in (True, False):
            with Connection(group) as running, Connection(group) as waiting:
                running.send(COMPLETIONS, ENDLESS | {"stream": streams})
                group.client.wait_for_load(1)
                waiting.send(COMPLETIONS, ENDLESS | {"stream": streams, "prompt": [[1], [2]]})
                group.client.wait_for_load(1, waiting=2)
                for each in (running, waiting):
                    linger = struct.pack("ii", resets, 0)
                    each.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                waiting.close()
                group.client.wait_for_load(1)
            group.client.assert_all_pages_return()
    request = encode(COMPLETIONS, ENDLESS | {"n": 3})
    for size in range(len(request) + 1):
        with Connection(group) as connection:
            connection.socket.sendall(request[:size])
    post(group, COMPLETIONS, prompt="a")
    wait_until(lambda: group.client.status().open_calls == 0)


def test_pipelined_requests_are_answered_in_order(group):
    bodies = [ENDLESS | {"max_tokens": 1 + i % 5, "stream": i % 2 == 0} for i in range(100)]
    with Connection(group) as connection:
        connection.socket.sendall(b"".join(encode(COMPLETIONS, body) for body in bodies))
        connection.socket.sendall(b"nonsense\r\n\r\n")
        for body in bodies:
            if body["stream"]:
                assert list(events(connection.receive()))[-1] == "[DONE]"
            else:
                assert (
                    connection.receive_json()[1]["usage"]["total_tokens"] == 1 + body["max_tokens"]
                )
        assert connection.receive_json()[0] == 400


@pytest.mark.parametrize("streams", [False, True])
def test_what_a_client_sends_during_its_call_is_not_buffered(streams, group):
    before_mib = peak_mib(group)
    with Connection(group) as connection:
        connection.send(COMPLETIONS, ENDLESS | {"stream": streams})
        group.client.wait_for_load(1)
        connection.socket.settimeout(0.2)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                connection.socket.sendall(encode("/health") * 2000)
        assert peak_mib(group) - before_mib < 16
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    group.client.assert_all_pages_return()


def test_a_request_may_come_a_byte_at_a_time(group):
    with Connection(group) as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in encode(COMPLETIONS, {"prompt": "a"}):
            connection.socket.send(bytes([byte]))
            time.sleep(0.001)
        assert connection.receive_json()[0] == 200


def test_a_stream_to_an_http_10_client_ends_with_its_connection(group):
    with Connection(group) as connection:
        body, headers = ENDLESS | {"max_tokens": 3, "stream": True}, {"Connection": "keep-alive"}
        reply = connection.send(COMPLETIONS, body, headers, version="1.0").receive()
        assert list(events(reply))[-1] == "[DONE]"


def test_800_clients_that_stop_reading_hold_only_the_batch_and_the_queue(model):
    options = {"max_batch": 2, "max_queue": 2, "metrics_listen": "127.0.0.1:0"}
    with http_group(model, **options) as group, contextlib.ExitStack() as stack:
        held = [stack.enter_context(Connection(group, window=1024)) for _ in range(4)]
        for connection in held:
            connection.send(COMPLETIONS, WORDY)
        generated = "lockstep_generated_tokens_total"
        wait_until(lambda: scrape(group)[generated] == 600 * len(held), CALL_TIMEOUT_S)
        group.client.assert_all_pages_return()
        for _ in range(800 - len(held)):
            assert "have not read" in refusal(group, COMPLETIONS, WORDY, 429)["message"]
        assert scrape(group)["lockstep_open_calls"] == 4
        assert scrape(group)["lockstep_refusals_total", "queue_full"] == 796

        *chunks, last = events(held[0].receive())
        tokens = [token for each in chunks for token in each["choices"][0]["logprobs"]["tokens"]]
        assert (len(tokens), last) == (600, "[DONE]") and len(chunks) < 600
        wait_until(lambda: group.client.status().open_calls == 3)
        post(group, COMPLETIONS, prompt="a")
        stack.close()
        wait_until(lambda: group.client.status().open_calls == 0)


def test_nobody_waits_while_megabytes_are_read_and_refused(model):
    """The waits are held against the time of those, which a busy machine stretches too."""
    with http_group(model) as group, contextlib.ExitStack() as stack:
        large = [stack.enter_context(Connection(group)) for _ in range(6)]
        started_s = time.monotonic()
        for connection in large[:2]:
            connection.send("/tokenize", {"prompt": "thing" * 220_000})
        for connection in large[2:]:
            connection.send(COMPLETIONS, {"prompt": FOUR_MEGABYTES})
        rounds_s, sockets = [], [connection.socket for connection in large]
        while len(select.select(sockets, [], [], 0)[0]) < len(large):
            before_s = time.monotonic()
            post(group, COMPLETIONS, prompt="the", max_tokens=2)
            rounds_s.append(time.monotonic() - before_s)
        assert len(rounds_s) > 8 and statistics.median(rounds_s) < (before_s - started_s) / 16
        assert [connection.receive().status for connection in large] == [200] * 2 + [400] * 4


def test_4000_open_streams_add_under_150_mb(long_model, capsys):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 1 << 14:
        pytest.skip("the limit on open files admits too few connections")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with (
        http_group(long_model, LEAN_SANITIZER, max_batch=4, max_queue=4000) as group,
        contextlib.ExitStack() as stack,
    ):
        before_mib = peak_mib(group)
        for _ in range(4000):
            stack.enter_context(Connection(group)).send(COMPLETIONS, ENDLESS | {"stream": True})
        group.client.wait_for_load(4, waiting=3996)
        added_mb = (peak_mib(group) - before_mib) * 2**20 / 1e6
        with capsys.disabled():
            print(f"4,000 streams added {added_mb:.0f} MB")
        assert added_mb < 150
        stack.close()
        group.client.assert_all_pages_return()
