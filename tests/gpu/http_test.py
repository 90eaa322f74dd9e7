"""An HTTP client gets the tokens a second that a gRPC client does."""

import collections
import json
import selectors
import socket
import struct
import time

import pytest

from tests.support.checkpoint import CONFIG, make_tokenizer, random_prompt
from tests.support.client import CALL_TIMEOUT_S, SERVICE, endless, message_class
from tests.support.shapes import SHAPES, write_config
from tests.support.turns import medians_in_turns
from tests.support.web import COMPLETIONS, Connection, encode

MIN_RATIO = 0.98
PROMPT_TOKENS = 16
LAST_CHUNK = b"data: [DONE]\n\n\r\n0\r\n\r\n"

# Of HTTP/2.
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE, WINDOW_BYTES = 4, 1 << 30


def write_tokenizer(folder, vocab_size):
    """Every id has a text, so that both kinds of reply carry one."""
    tokenizer = json.loads(make_tokenizer().to_str())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {f"w{id}": id for id in range(len(vocabulary), vocab_size)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def grpc_call(stream, message):
    headers = {":method": "POST", ":scheme": "http", ":path": SERVICE + "Generate"}
    headers |= {":authority": "test", "content-type": "application/grpc", "te": "trailers"}
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items()).encode()
    data = struct.pack(">BI", 0, len(message)) + message
    return frame(HEADERS, END_HEADERS, stream, block) + frame(DATA, END_STREAM, stream, data)


def read_streams(connection, count):
    """The data of each, once all have ended."""
    received = collections.defaultdict(bytearray)
    with connection.makefile("rb") as frames:
        while count:
            size_and_kind, flags, stream = struct.unpack(">IBI", frames.read(9))
            kind, payload = size_and_kind & 0xFF, frames.read(size_and_kind >> 8)
            if kind == DATA:
                received[stream] += payload
            elif kind == HEADERS:
                count -= flags & END_STREAM
            elif kind in (SETTINGS, PING) and not flags & ACK:
                connection.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
    return received.values()


def last_message(data):
    start = 0
    while (end := start + 5 + struct.unpack_from(">I", data, start + 1)[0]) < len(data):
        start = end
    return message_class("GenerateResponse").FromString(bytes(data[start + 5 :]))


def over_grpc(group, prompts, token_count):
    """Bare HTTP/2, since grpcio takes longer over 128 streams' messages than a GPU does."""
    messages = [endless(prompt, max_tokens=token_count).SerializeToString() for prompt in prompts]
    calls = [grpc_call(2 * i + 1, message) for i, message in enumerate(messages)]
    with socket.create_connection(group.address.split(":"), CALL_TIMEOUT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW_BYTES))
            + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW_BYTES))
        )
        connection.recv(1, socket.MSG_PEEK)
        started_s = time.monotonic()
        for call in calls:
            connection.sendall(call)
        streams = read_streams(connection, len(calls))
        elapsed_s = time.monotonic() - started_s
    total = sum(last_message(data).usage.completion_tokens for data in streams)
    assert total == len(prompts) * token_count
    return total / elapsed_s


def over_http(connections, prompts, token_count):
    """Only each stream's end is kept, where its usage is."""
    fields = {"max_tokens": token_count, "temperature": 0, "ignore_eos": True, "stream": True}
    fields["stream_options"] = {"include_usage": True}
    requests = [encode(COMPLETIONS, fields | {"prompt": prompt}) for prompt in prompts]
    tails = {}
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ)
        started_s = time.monotonic()
        for connection, request in zip(connections, requests, strict=True):
            connection.socket.sendall(request)
        while selector.get_map():
            ready = selector.select(CALL_TIMEOUT_S)
            assert ready, tails
            for key, _ in ready:
                data = key.fileobj.recv(1 << 16)
                assert data, tails[key.fd]
                tails[key.fd] = (tails.get(key.fd, b"") + data)[-1024:]
                if tails[key.fd].endswith(LAST_CHUNK):
                    selector.unregister(key.fileobj)
        elapsed_s = time.monotonic() - started_s
    usages = [json.loads(tail.split(b"data: ")[-2])["usage"] for tail in tails.values()]
    total = sum(usage["completion_tokens"] for usage in usages)
    assert total == len(prompts) * token_count
    return total / elapsed_s


@pytest.fixture(scope="module")
def group(device, start_group, tmp_path_factory):
    config = CONFIG if device == "cpu" else SHAPES["8B"]
    folder = write_config(tmp_path_factory.mktemp("model"), config)
    write_tokenizer(folder, config["vocab_size"])
    options = {"max_batch": 128, "max_context": 512, "kv_tokens": 1 << 16, "no_prefix_reuse": True}
    with start_group(folder, 1, random_weights=True, http_listen="127.0.0.1:0", **options) as own:
        yield own


@pytest.mark.parametrize(("stream_count", "token_count"), [(1, 128), (128, 256)])
def test_http_is_as_fast_as_grpc(stream_count, token_count, group, device, report):
    prompts = [random_prompt(PROMPT_TOKENS, seed) for seed in range(stream_count)]
    connections = [Connection(group) for _ in prompts]
    grpc_rate, http_rate = medians_in_turns(
        lambda: over_grpc(group, prompts, token_count),
        lambda: over_http(connections, prompts, token_count),
    )
    for connection in connections:
        connection.close()
    report(
        f"streams: {stream_count}; tokens/s: {grpc_rate:.1f} by gRPC, {http_rate:.1f} by HTTP "
        f"({http_rate / grpc_rate:.1%})"
    )
    # The rehearsal's steps take microseconds, so it times the transports alone.
    assert device == "cpu" or http_rate >= MIN_RATIO * grpc_rate
