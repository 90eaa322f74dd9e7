"""gRPC's health service, over the life of a group."""

import socket

import pytest
from grpc import StatusCode

from tests.support.client import Client, endless, failure, wait_until
from tests.support.cluster import Cluster, free_port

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


def test_a_group_serves_between_loading_and_draining(long_model):
    port = free_port()
    with Cluster(long_model, nodes=2, drain_timeout=600) as cluster:
        # The group is starting for as long as its other node is missing.
        leader = cluster.launch(0, listen=f"127.0.0.1:{port}")
        wait_until(lambda: listens(port))
        client = Client(f"127.0.0.1:{port}")
        changes = watch(client)
        assert check(client) == next(changes) == NOT_SERVING
        assert failure(client.status) == (StatusCode.UNAVAILABLE, "the group is starting")

        follower = cluster.launch(1)
        assert next(changes) == check(client) == SERVING
        leader.await_ready()
        running = client.start_streaming(endless())

        leader.process.terminate()
        assert next(changes) == check(client) == NOT_SERVING
        assert not client.method("vllm.grpc.engine.VllmEngine.HealthCheck")().healthy
        # The open Watch does not prolong the drain.
        running.cancel()
        assert leader.wait() == follower.wait() == 0
        assert failure(next, changes)[0] == StatusCode.UNAVAILABLE
