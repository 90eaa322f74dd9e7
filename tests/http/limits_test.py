"""Requests past a limit get a quick JSON error, and take little memory."""

import contextlib
import select

import pytest

from tests.support.client import CALL_TIMEOUT_S, wait_until
from tests.support.program import LEAN_SANITIZER, peak_mib
from tests.support.web import COMPLETIONS, Connection, call, encode, http_group, post, refusal

MIB = 1 << 20
CHUNKED = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def group(model):
    with http_group(model, LEAN_SANITIZER) as own:
        yield own
        post(own, COMPLETIONS, prompt="a", max_tokens=1)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.mark.parametrize("headers", [{}, {"Expect": "100-continue"}], ids=str)
def test_a_large_body_is_refused_before_it_is_sent(headers, group):
    with Connection(group) as connection:
        connection.send(COMPLETIONS, b"", {"Content-Length": 16 * MIB + 1, **headers})
        status, reply = connection.receive_json()
        assert status == 413 and "16777216 bytes" in reply["error"]["message"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_client_that_sends_all_of_a_large_body_still_gets_the_error(is_chunked, group):
    before_mib, piece = peak_mib(group), b" " * MIB
    with Connection(group) as connection:
        whole = encode(COMPLETIONS, b"", {"Content-Length": 100 * MIB})
        connection.socket.sendall(CHUNKED if is_chunked else whole)
        for _ in range(100):
            connection.socket.sendall(chunk(piece) if is_chunked else piece)
        assert connection.receive_json()[0] == 413
    assert peak_mib(group) - before_mib < 64


def test_the_largest_body_is_served_and_so_is_one_in_chunks(group):
    body = b'{"prompt": "a"}'
    assert call(group, COMPLETIONS, body.ljust(16 * MIB))[0] == 200
    with Connection(group) as connection:
        connection.socket.sendall(CHUNKED + chunk(body[:5]) + chunk(body[5:]) + chunk(b""))
        assert connection.receive_json()[0] == 200
        connection.send(COMPLETIONS, b"", {"Content-Length": len(body), "Expect": "100-continue"})
        assert connection.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.socket.sendall(body)
        assert connection.receive_json()[0] == 200


def test_bodies_on_their_way_are_bounded_together(group):
    before_mib, request = peak_mib(group), encode(COMPLETIONS, b'{"prompt": "a"}'.ljust(15 * MIB))
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Connection(group)) for _ in range(24)]
        for connection in crowd:
            connection.socket.sendall(request[:-1])
        sockets = [connection.socket for connection in crowd]
        wait_until(lambda: len(select.select(sockets, [], [], 0)[0]) >= 16, CALL_TIMEOUT_S)
        post(group, COMPLETIONS, prompt="a")
        statuses = []
        for connection in crowd:
            connection.socket.sendall(request[-1:])
            statuses.append(connection.receive_json()[0])
    assert sorted(statuses) == [200] * 8 + [429] * 16
    assert peak_mib(group) - before_mib < 300  # They have sent 360.


def test_json_that_would_take_much_memory_is_not_parsed(group):
    before_mib = peak_mib(group)
    for body, cause in [
        (b'{"a":' + b"[" * 129 + b"]" * 129 + b"}", "130 levels of nesting"),
        (b"[" * MIB, "levels of nesting"),
        (b'{"a":[' + b"{}," * 1_000_000 + b"1]}", "lists and objects"),
        (b'{"a":[' + b'"",' * 3_000_000 + b"1]}", "values and keys"),
    ]:
        assert cause in refusal(group, COMPLETIONS, body)["message"]
    assert peak_mib(group) - before_mib < 64
    post(group, COMPLETIONS, prompt='\\"' + "[" * 200, max_tokens=1)


def test_what_is_not_http_or_json_gets_a_json_error(group):
    for body in [b"", b"[]", b"{", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b'{"a": "\\']:
        assert "the body is" in refusal(group, COMPLETIONS, body)["message"]
    for request in [
        b"hello\r\n\r\n",
        encode("/health", headers={"Padding": "x" * 40_000}),
        encode("/" + "x" * 40_000),
        encode(COMPLETIONS, b"", {"Content-Length": -1}),
    ]:
        with Connection(group) as connection:
            connection.socket.sendall(request)
            status, reply = connection.receive_json()
            assert status == 400 and "32768 bytes of headers" in reply["error"]["message"]
