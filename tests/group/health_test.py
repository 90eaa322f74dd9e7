"""gRPC's health service, over the life of a group."""

import os
import shutil
import socket

import pytest
from grpc import StatusCode

from tests.support.client import Client, endless, failure, wait_until
from tests.support.program import EXIT_TIMEOUT_S, spawn

SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3


def check(client, service=""):
    return client.method("grpc.health.v1.Health.Check")(service=service).status


def watch(client, service=""):
    replies = client.method("grpc.health.v1.Health.Watch")(service=service)
    return (reply.status for reply in replies)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("service", ["", "lockstep.v1.Inference", "vllm.grpc.engine.VllmEngine"])
def test_the_server_and_each_service_are_serving(service, client):
    assert check(client, service) == next(watch(client, service)) == SERVING


def test_another_service_is_unknown(client):
    assert failure(check, client, "lockstep.v1")[0] == StatusCode.NOT_FOUND
    assert next(watch(client, "lockstep.v1")) == SERVICE_UNKNOWN


def test_a_group_serves_between_loading_and_draining(long_model, tmp_path):
    # The group loads for as long as its tokenizer is a pipe that nobody has written to.
    folder = shutil.copytree(long_model, tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    os.mkfifo(folder / "tokenizer.json")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--device", "cpu", "--listen", f"127.0.0.1:{port}", "--drain-timeout", 600]
    with spawn("serve", "--model", folder, *options) as process:
        try:
            wait_until(lambda: listens(port))
            client = Client(f"127.0.0.1:{port}")
            changes = watch(client)
            assert check(client) == next(changes) == NOT_SERVING
            assert failure(client.status) == (StatusCode.UNAVAILABLE, "the group is starting")

            (folder / "tokenizer.json").write_bytes((long_model / "tokenizer.json").read_bytes())
            assert next(changes) == check(client) == SERVING
            assert process.stdout.readline().startswith("ready ")
            running = client.start_streaming(endless())

            process.terminate()
            assert next(changes) == check(client) == NOT_SERVING
            assert not client.method("vllm.grpc.engine.VllmEngine.HealthCheck")().healthy
            # The open Watch does not prolong the drain.
            running.cancel()
            assert process.wait(EXIT_TIMEOUT_S) == 0
            assert failure(next, changes)[0] == StatusCode.UNAVAILABLE
        finally:
            process.kill()
