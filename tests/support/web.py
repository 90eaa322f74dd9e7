"""Speaks to a server's --http-listen port, through the standard library alone."""

import contextlib
import http.client
import json
import socket

from tests.support.client import CALL_TIMEOUT_S
from tests.support.program import Group

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def http_group(model, environment=None, **options):
    return Group(model, environment, **{"http_listen": "127.0.0.1:0", **options})


def encode(path, body=None, headers=(), version="1.1"):
    """A request's bytes. The body is JSON unless it is bytes, and without one it is a GET."""
    data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/{version}", "Host: test"]
    lines += [
        f"{name}: {value}" for name, value in {"Content-Length": len(data), **dict(headers)}.items()
    ]
    return "\r\n".join([*lines, "", ""]).encode() + data


class Connection(contextlib.AbstractContextManager):
    """Requests and replies in any order. With a small `window`, unread replies soon back up."""

    def __init__(self, server, window=None, tls=None):
        host, port = server.http_address.rsplit(":", 1)
        self.socket = socket.socket()
        self.socket.settimeout(CALL_TIMEOUT_S)
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.socket.connect((host, int(port)))
        self._input = self.socket.makefile("rb")

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._input.close()
        self.socket.close()

    def send(self, *arguments, **keywords):
        self.socket.sendall(encode(*arguments, **keywords))
        return self

    def receive(self):
        """The next reply, with its body unread."""
        reply = http.client.HTTPResponse(_Lent(self._input))
        reply.begin()
        return reply

    def receive_json(self):
        reply = self.receive()
        assert reply.headers["Content-Type"] == "application/json"
        return reply.status, json.loads(reply.read())


class _Lent:
    """Lets replies share a buffer, which each would otherwise make and close for itself."""

    def __init__(self, stream):
        self._stream = stream

    def __getattr__(self, name):
        return getattr(self._stream, name)

    def makefile(self, *_):
        return self

    def close(self):
        pass

    flush = close


def events(reply):
    """The data of a stream's events: JSON, or the text "[DONE]"."""
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/event-stream")
    while line := reply.readline().decode():
        [data] = line.removeprefix("data: ").splitlines()
        assert line.startswith("data: ") and reply.readline() == b"\n"
        yield data if data == "[DONE]" else json.loads(data)


def call(server, path, body=None, headers=()):
    """The status and the JSON of a whole reply."""
    with Connection(server) as connection:
        return connection.send(path, body, headers).receive_json()


def post(server, path, **fields):
    status, reply = call(server, path, fields)
    assert status == 200, reply
    return reply


def stream(server, path, **fields):
    """The chunks of a stream that ends well."""
    with Connection(server) as connection:
        *chunks, last = events(connection.send(path, {**fields, "stream": True}).receive())
    assert last == "[DONE]", last
    return chunks


def refusal(server, path, body, status=400):
    found, reply = call(server, path, body)
    assert found == status, reply
    assert set(reply["error"]) == {"message", "type", "param", "code"}
    return reply["error"]
