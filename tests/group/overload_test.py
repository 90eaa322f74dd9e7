"""More connections, calls and bytes than a server is willing to hold."""

import contextlib
import re
import resource
import select
import socket
from pathlib import Path

import grpc
import pytest
from grpc import Compression, StatusCode

from tests.support.client import (
    CALL_TIMEOUT_S,
    SERVICE,
    Client,
    endless,
    failure,
    message_class,
    wait_until,
)
from tests.support.cluster import Cluster
from tests.support.monitor import fetch, monitor_address
from tests.support.program import LEAN_SANITIZER, Group

MIB = 1 << 20
CONNECTIONS = 1044


@pytest.fixture(autouse=True)
def enough_files():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextlib.contextmanager
def crowd(address):
    host, port = address.split(":")
    with contextlib.ExitStack() as stack:
        connect = (socket.create_connection((host, port), 30) for _ in range(CONNECTIONS))
        yield [stack.enter_context(each) for each in connect]


def is_refused(connection):
    """gRPC greets a connection that it takes."""
    return connection.recv(1) == b""


def serves_a_new_client(server):
    with Client(server.address) as client, contextlib.suppress(grpc.RpcError):
        return len(client.run(endless(max_tokens=3)).ids) == 3


def answers_probes(server):
    with contextlib.suppress(ConnectionError):
        return fetch(server, "/ready")[0] == 200


def test_a_low_soft_limit_on_files_is_raised(model):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096:
        pytest.skip("the hard limit on open files is too low")
    with Group(model, under=["prlimit", "--nofile=1024:4096"]) as group:
        with crowd(group.address) as connections:
            assert not any(map(is_refused, connections))
            assert serves_a_new_client(group)
        assert serves_a_new_client(group)


@pytest.mark.parametrize("port", ["clients", "metrics", "ranks"])
def test_a_full_port_refuses_spares_the_others_and_recovers(port, model):
    with Cluster(model, 2) as cluster:
        cluster.launch(1)
        limit = ["prlimit", "--nofile=1024:1024"]
        leader = cluster.launch(0, under=limit, metrics_listen="127.0.0.1:0")
        leader.await_ready()
        assert leader.client.status().ranks
        address = {"clients": leader.address, "ranks": cluster.leader}.get(port)
        with crowd(address or monitor_address(leader)) as connections:
            assert is_refused(connections[-1])
            assert len(leader.client.run(endless(max_tokens=3)).ids) == 3
            assert port == "clients" or serves_a_new_client(leader)
            assert port == "metrics" or answers_probes(leader)
        assert leader.log().count("connections, and refuses more") == 1
        wait_until(lambda: serves_a_new_client(leader) and answers_probes(leader))
        stranger = cluster.launch(1)
        assert stranger.wait() == 2 and "a whole group has this port" in stranger.log()


def test_the_metrics_port_stops_reading_from_a_client_that_does(model):
    with Group(model, metrics_listen="127.0.0.1:0") as group:
        requests, sent_bytes = b"GET /metrics HTTP/1.1\r\n\r\n" * 40000, 0
        with socket.create_connection(tuple(monitor_address(group).split(":"))) as connection:
            connection.setblocking(False)
            while select.select([], [connection], [], 1)[1]:
                sent_bytes += connection.send(requests[sent_bytes % len(requests) :])
                assert sent_bytes < 100 * MIB
            assert answers_probes(group)


@contextlib.contextmanager
def small_server(model, spare_mib=None):
    """With 512 MiB, or so much beyond what it has at rest, which cuBLASLt makes 190 MiB more.

    A sanitizer needs more, and still checks that nothing is lost.
    """
    with Group(model, LEAN_SANITIZER, max_batch=4, kv_tokens=1 << 18) as group:
        process = Path(f"/proc/{group.process.pid}")
        is_sanitized = re.search(r"lib[at]san", (process / "maps").read_text())
        if not is_sanitized:
            at_rest_kib = int(re.search(r"VmData:\s*(\d+)", (process / "status").read_text())[1])
            limit = 1024 * at_rest_kib + spare_mib * MIB if spare_mib else 512 * MIB
            resource.prlimit(group.process.pid, resource.RLIMIT_DATA, (limit, limit))
        yield group
        assert serves_a_new_client(group)


def padded(size):
    """A GetStatus request of that many bytes, all in one unknown field."""
    size -= 6
    length = bytes(size >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
    return b"\x7a" + length + bytes(size)


def start_status(client, message, compression=None):
    method = client.channel.unary_unary(SERVICE + "GetStatus")
    return method.future(message, timeout=CALL_TIMEOUT_S, compression=compression)


@pytest.mark.parametrize("compression", [None, Compression.Gzip], ids=["plain", "gzip"])
def test_a_huge_request_is_refused_and_harms_no_other(compression, long_model):
    with small_server(long_model) as group, Client(group.address) as other:
        streams = [each.start_streaming(endless()) for each in (other, group.client)]
        code, details = failure(start_status(group.client, padded(600 * MIB), compression).result)
        assert code == StatusCode.RESOURCE_EXHAUSTED and "over 16 MiB" in details
        assert other.status().running_requests == 2
        assert all(stream.cancel() for stream in streams)


@pytest.mark.parametrize("compression", list(Compression), ids=lambda each: each.name)
def test_the_limit_on_a_request_is_exact(compression, client):
    largest, too_large = (start_status(client, padded(16 * MIB + n), compression) for n in (0, 1))
    assert (largest.code(), too_large.code()) == (StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED)
    text = "Once upon a time. " * 5000
    message = message_class("TokenizeRequest")(text=text).SerializeToString()
    reply = client.channel.unary_unary(SERVICE + "Tokenize")(message, compression=compression)
    assert message_class("TokenIds").FromString(reply).ids == client.tokenize(text)


def codes_of_a_rush(group, message, count, connection_count):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(group.address)) for _ in range(connection_count)]
        calls = [start_status(clients[i % connection_count], message) for i in range(count)]
        return {call.code() for call in calls}


@pytest.mark.parametrize("connection_count", [1, 64])
def test_large_requests_at_once_are_bounded_and_ordinary_ones_pass(connection_count, long_model):
    with small_server(long_model, spare_mib=320) as group:
        codes = codes_of_a_rush(group, padded(15 * MIB), 64, connection_count)
        assert codes <= {StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED}
        # The largest there are, and a full batch and queue with prompts of about 100,000 tokens.
        for size, count in [(15 * MIB, 8), (300_000, 1280)]:
            assert codes_of_a_rush(group, padded(size), count, connection_count) == {StatusCode.OK}


def test_open_calls_are_capped(model):
    with Group(model, max_batch=2, max_queue=2) as group:
        watch = group.client.method("grpc.health.v1.Health.Watch")
        watches = [watch() for _ in range(8300)]
        code, details = failure(next, watches[-1])
        assert code == StatusCode.RESOURCE_EXHAUSTED and "8196 calls are open" in details
        assert next(watches[8190])
        for each in watches:
            each.cancel()
        wait_until(lambda: serves_a_new_client(group))


def test_unread_answers_are_bounded(model):
    # Without its probes, a client takes only 64 KiB of a stream that nobody reads.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]
    with Group(model) as group, Client(group.address, options=options) as deaf:
        ids = group.client.tokenize("Once upon a time. " * 2000)
        question = [{"host": "a" * 15 * MIB, "list_services": ""}]
        reflection, unread = "grpc.reflection.v1.ServerReflection.ServerReflectionInfo", []
        while len(unread) < 5:  # An answer repeats the host twice.
            unread.append(deaf.method(reflection)(question))
            unread[-1].initial_metadata()  # It comes with the start of the answer.
        for code, details in [
            failure(list, group.client.method(reflection)(question)),
            failure(group.client.detokenize, ids),
        ]:
            assert code == StatusCode.RESOURCE_EXHAUSTED and "answers unread" in details
        assert serves_a_new_client(group)
        assert all(len(list(stream)) == 1 for stream in unread)
        assert group.client.detokenize(ids)
