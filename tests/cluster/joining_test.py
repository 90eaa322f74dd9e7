"""Who gets into a group, and what a wrong launch is told."""

import hashlib
import os
import random
import re
import signal
import socket
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.support.certificates import write_certificate
from tests.support.checkpoint import write_checkpoint
from tests.support.client import endless, failure, finish, wait_until
from tests.support.cluster import TOKEN, Cluster, free_port, sampled_ids
from tests.support.program import Server, error_line, lockstep

HOST = socket.gethostname()
SECRET = TOKEN["LOCKSTEP_CLUSTER_TOKEN"]


def hello(version, rank, rank_count):
    fields = b"\x0a%c%s\x10%c\x18%c\x22\x05other" % (len(version), version, rank, rank_count)
    return b"\x0a%c%s" % (len(fields), fields)


def knock(cluster, message, token):
    """The status with which the leader turns a message away."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with grpc.insecure_channel(cluster.leader, [("grpc.enable_http_proxy", 0)]) as channel:
        join = channel.stream_stream("/lockstep.control.Control/Join")
        return failure(
            list, join(iter([message]), timeout=30, metadata=metadata, wait_for_ready=True)
        )


def assert_all_fail(nodes, status, cause):
    for node in nodes:
        assert node.wait() == status
        assert cause in node.log()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_ranks_start_in_any_order(order, model, ids_of_one_rank):
    with Cluster(model, 3) as cluster:
        first = cluster.launch(order[0])
        wait_until(lambda: "waiting" in first.log())
        for index in order[1:]:
            cluster.launch(index)
        cluster.nodes[0].await_ready()
        assert len(cluster.nodes[0].pids()) == 3
        assert sampled_ids("--server", cluster.nodes[0].address) == ids_of_one_rank


def test_pods_of_a_leader_worker_set_run_the_same_line(model, ids_of_one_rank):
    def pod(index):
        place = {"LWS_WORKER_INDEX": str(index), "LWS_GROUP_SIZE": "2"}
        return Server(model, place | {"LWS_LEADER_ADDRESS": "localhost", "MASTER_PORT": port}, tp=4)

    port = str(free_port() - 1)
    with pod(1), pod(0) as leader:
        leader.await_ready()
        assert len(leader.pids()) == 4
        assert sampled_ids("--server", leader.address) == ids_of_one_rank


@pytest.mark.parametrize("signalled", [[1], [0, 1]], ids=["a follower", "every node"])
def test_a_signal_drains_the_whole_group(signalled, long_model):
    with Cluster(long_model, 2, tp=4, max_batch=1, drain_timeout=600) as cluster:
        client = cluster.start().client
        running, queued = client.start_streaming(endless()), client.start(endless(max_tokens=50))
        client.wait_for_load(1, waiting=1)
        for index in signalled:
            cluster.nodes[index].process.send_signal(signal.SIGTERM)
        wait_until(lambda: "draining" in cluster.nodes[0].log())
        running.cancel()
        assert len(finish(queued).ids) == 50
        assert [node.wait() for node in cluster.nodes.values()] == [0, 0]


def test_a_follower_that_waits_to_join_can_be_stopped(model):
    with Cluster(model, 2) as cluster:
        follower = cluster.launch(1)
        wait_until(lambda: "waiting" in follower.log())


def test_a_signal_to_a_spawned_rank_that_waits_to_join_stops_its_node(model):
    with Cluster(model, 2, tp=4) as cluster:
        follower = cluster.launch(1)
        wait_until(lambda: "rank 3: waiting" in follower.log())
        os.kill(cluster.pids()[1], signal.SIGTERM)
        assert follower.wait() == 0


@pytest.mark.parametrize(
    ("node", "number", "statuses"),
    [(0, signal.SIGTERM, [0, 0]), (1, signal.SIGTERM, [0, 0]), (0, signal.SIGKILL, [-9, 1])],
)
def test_ranks_that_have_joined_end_together_while_one_is_missing(node, number, statuses, model):
    with Cluster(model, 3) as cluster:
        nodes = [cluster.launch(0), cluster.launch(1)]
        wait_until(lambda: "for rank 2" in nodes[0].log())
        nodes[node].process.send_signal(number)
        assert [each.wait() for each in nodes] == statuses


def nudge_a_layer(weights):
    weights["model.layers.1.mlp.down_proj.weight"] *= 1.001


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        ({"tp": 8}, {}, "it has --tp 8, and rank 0 has --tp 4"),
        ({"max_batch": 8}, {}, f"ranks 2-3 as for rank 0: rank 2 on {HOST} has 8, not 256"),
        ({"no_graph": True}, {}, "--no-graph is not the same for ranks 2-3"),
        ({"speculate": "ngram"}, {}, "--speculate is not the same for ranks 2-3"),
        ({}, {"rope_theta": 5e5}, "checkpoint's config is not the same for ranks 2-3"),
        ({}, {"edit": nudge_a_layer}, "checkpoint's weights is not the same for ranks 2-3"),
        ({"model": "/no/such/folder"}, {}, f"rank 2 on {HOST}: "),
    ],
)
def test_a_node_that_differs_is_named_on_every_node(options, changes, cause, model, tmp_path):
    with Cluster(model, 2, tp=4) as cluster:
        other = cluster.launch(1, **{"model": write_checkpoint(tmp_path, **changes), **options})
        leader = cluster.launch(0)
        assert_all_fail([leader, other], 2, cause)


def test_the_same_checkpoint_in_other_files_is_no_mismatch(model, tmp_path):
    with Cluster(model, 2) as cluster:
        cluster.launch(1, model=write_checkpoint(tmp_path, file_count=3, note="a copy"))
        cluster.launch(0).await_ready()


def test_another_version_is_named(model):
    with Cluster(model, 2) as cluster:
        leader, cause = cluster.launch(0), "rank 1 on other cannot join: it has version 0.0.0"
        assert cause in knock(cluster, hello(b"0.0.0", 1, 2), SECRET)[1]
        assert_all_fail([leader], 2, cause)


def test_a_build_with_another_step_plan_is_refused(model):
    """The digest is made here as the build makes it, of the same files but for one more field."""
    rule = re.search(r"srcs = \[(.*?)\]", Path("worker/control/BUILD").read_text(), re.DOTALL)[1]
    labels = re.findall(r'"(.+)"', rule)
    paths = [
        each[2:].replace(":", "/") if ":" in each else f"worker/control/{each}" for each in labels
    ]
    own = "".join(Path(path).read_text() for path in paths)
    other = own.replace("struct step_row {", "struct step_row { int32_t width;")
    version = lockstep("--version").stdout.split()[1]
    own, other = (
        f"{version}+{hashlib.sha256(each.encode()).hexdigest()[:12]}" for each in (own, other)
    )
    with Cluster(model, 2) as cluster:
        leader, cause = cluster.launch(0), f"it has version {other}, and rank 0 has {own}"
        assert cause in knock(cluster, hello(other.encode(), 1, 2), SECRET)[1]
        assert_all_fail([leader], 2, cause)


def test_a_duplicate_rank_fails_a_launch(model):
    with Cluster(model, 3) as cluster:
        nodes = [cluster.launch(index) for index in (1, 1, 0)]
        wait_until(lambda: "to tell the other nodes" in nodes[-1].log())
        assert_all_fail([*nodes, cluster.launch(2)], 2, f"there is already a rank 1, on {HOST}")


def test_nodes_that_were_waiting_hear_of_a_mismatch(model):
    with Cluster(model, 3) as cluster:
        late = cluster.launch(2)
        wait_until(lambda: "waiting" in late.log())
        late.process.send_signal(signal.SIGSTOP)  # As if it were between two knocks.
        try:
            leader = cluster.launch(0)
            code, cause = knock(cluster, hello(b"0.0.0", 1, 3), SECRET)
            wait_until(lambda: "to tell the other nodes" in leader.log())
            with pytest.raises(subprocess.TimeoutExpired):
                leader.process.wait(2)  # Far longer than a follower pauses.
        finally:
            late.process.send_signal(signal.SIGCONT)
        assert code == grpc.StatusCode.INVALID_ARGUMENT
        assert_all_fail([leader, late], 2, cause)


def test_a_timeout_names_who_is_missing(model):
    with Cluster(model, 5) as cluster:
        nodes = [cluster.launch(2), cluster.launch(0, join_timeout=3)]
        assert_all_fail(nodes, 1, "ranks 1, 3-4 did not join within 3 s")
        assert_all_fail(
            [cluster.launch(1, join_timeout=0.3)], 1, f"not reached at {cluster.leader}"
        )


def test_a_port_beyond_loopback_needs_the_token(model):
    result = lockstep("serve", "--model", model, "--nodes", 2, "--node-rank", 0, "--leader", "head")
    assert "LOCKSTEP_CLUSTER_TOKEN" in error_line(result, 2)


@pytest.mark.parametrize("environment", [TOKEN, {}], ids=["a token", "none, on loopback"])
def test_strangers_disturb_neither_joining_nor_serving(environment, model, ids_of_one_rank):
    def pester():
        for token in (None, "wrong", SECRET[:-1]):
            code, _ = knock(cluster, hello(b"0.0.0", 1, 2), token)
            assert code == grpc.StatusCode.UNAUTHENTICATED
        for start in (b"GET / HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b""):
            with socket.create_connection(address, 30) as stranger:
                stranger.sendall(start + random.Random(0).randbytes(1000))
        cluster.enter_context(socket.create_connection(address, 30))
        impostor = cluster.launch(1, {"LOCKSTEP_CLUSTER_TOKEN": "wrong"})
        assert_all_fail([impostor], 2, "has another token")

    with Cluster(model, 2, environment=environment) as cluster:
        leader, address = cluster.launch(0), tuple(cluster.leader.split(":"))
        pester()
        cluster.launch(1)
        leader.await_ready()
        pester()
        assert_all_fail([cluster.launch(1)], 2, f"led by pid {leader.process.pid} on {HOST}")
        assert sampled_ids("--server", leader.address) == ids_of_one_rank


def test_the_token_comes_from_a_file_and_shows_nowhere(model, tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{SECRET}\r\n")
    with Cluster(model, 2, tp=4) as cluster:
        cluster.launch(1, {"LOCKSTEP_CLUSTER_TOKEN": None}, cluster_token_file=tmp_path / "token")
        cluster.launch(0).await_ready()
        command_lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in cluster.pids()]
        logs = [node.log() for node in cluster.nodes.values()]
    assert len(command_lines) == 4 and not any(SECRET in text for text in command_lines + logs)


@pytest.mark.parametrize("names", [None, "DNS:*.ranks.test"], ids=["self-signed", "issued"])
def test_ranks_join_over_tls(names, model, ids_of_one_rank, tmp_path):
    issuer = write_certificate(tmp_path, "authority") if names else None
    chain, key = write_certificate(tmp_path, "ranks", issuer=issuer, alternative_names=names)
    other_chain, _ = write_certificate(tmp_path, "other")
    with Cluster(model, 2, tp=4, cluster_tls_cert=chain, cluster_tls_key=key) as cluster:
        leader = cluster.launch(0)
        distrustful = cluster.launch(1, cluster_tls_cert=other_chain, join_timeout=1)
        assert_all_fail([distrustful], 1, "handshake")
        cluster.launch(1, cluster_tls_key="/not/read")
        leader.await_ready()
        assert sampled_ids("--server", leader.address) == ids_of_one_rank


def test_a_follower_that_gives_up_during_a_handshake_exits_cleanly(model, tmp_path):
    chain, key = write_certificate(tmp_path, "ranks")
    other_chain, _ = write_certificate(tmp_path, "other")
    with Cluster(model, 2, cluster_tls_cert=chain, cluster_tls_key=key) as cluster:
        cluster.launch(0)
        for extra_ms in range(0, 40, 4):
            timeout_s = 0.1 + extra_ms / 1000
            follower = cluster.launch(1, cluster_tls_cert=other_chain, join_timeout=timeout_s)
            assert_all_fail([follower], 1, "was not reached")
