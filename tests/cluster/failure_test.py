"""Whatever a group is doing, losing a rank ends all the others in seconds."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import pytest
from grpc import StatusCode

from tests.support.checkpoint import CONFIG, random_prompt, write_checkpoint
from tests.support.client import endless, failure, wait_until
from tests.support.cluster import Cluster, seconds_until_gone
from tests.support.experts import MIXTURE
from tests.support.namespaces import Network
from tests.support.program import cpu_time_s, resident_mib, spawn

RANK_TIMEOUT_S, GRACE_S = 1.5, 3
PHASES = ["loading", "idle", "decoding"]


@pytest.fixture(scope="module")
def heavy_model(tmp_path_factory):
    """Making up its weights takes seconds."""
    folder = tmp_path_factory.mktemp("heavy_model")
    shape = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "head_dim": 128,
    }
    (folder / "config.json").write_text(json.dumps(CONFIG | shape | {"torch_dtype": "bfloat16"}))
    return folder


@pytest.fixture
def options(phase, heavy_model, long_model):
    options = {"nodes": 2, "tp": 4, "rank_timeout": RANK_TIMEOUT_S, "max_batch": 1}
    if phase == "loading":
        return options | {"model": heavy_model, "random_weights": True}
    return options | {"model": long_model}


def reach(phase, cluster):
    """Returns the client that is streaming by then, if one is."""
    leader = cluster.launch_all()[0]
    if phase == "loading":
        wait_until(lambda: "have joined" in leader.log())
        before_mib = resident_mib(leader.process.pid)
        wait_until(lambda: resident_mib(leader.process.pid) > before_mib + 30)
        assert "is up" not in leader.log()
        return None
    leader.await_ready()
    if phase == "idle":
        return None
    arguments = ["--server", leader.address, "--prompt", "a", "--ignore-eos", "--temperature", 5]
    under = cluster.hosts[0].enter if cluster.hosts else ()
    client = cluster.enter_context(
        spawn("generate", *arguments, stderr=subprocess.PIPE, under=under)
    )
    cluster.callback(client.kill)
    assert client.stdout.read(1)
    return client


def assert_fail_and_name(lost, nodes, client):
    for node in nodes:
        assert node.wait() == 1
        assert lost in node.log()
    if client:
        assert lost in client.communicate(timeout=30)[1]


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("rank", [0, 3], ids=["leader", "follower"])
@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_a_rank_is_lost(fault, rank, phase, options):
    with Cluster(**options) as cluster:
        client, pids = reach(phase, cluster), cluster.pids()
        if fault == "kill":
            os.kill(pids[rank], signal.SIGKILL)
        else:
            cluster.freeze(pids.pop(rank))
        gone_s = seconds_until_gone(pids)
        print(f"{fault}, rank {rank}, {phase}: gone in {gone_s:.2f} s")
        assert gone_s < GRACE_S + (fault == "stop") * RANK_TIMEOUT_S
        if rank == 0:
            cluster.nodes[0].process.kill()
            assert cluster.nodes[0].wait() == -signal.SIGKILL
            assert_fail_and_name("lost rank 0 at", [cluster.nodes[1]], None)
        else:
            lost = f"lost rank 3 on {socket.gethostname()}"
            assert_fail_and_name(lost, cluster.nodes.values(), client)


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("node", [0, 2], ids=["leader", "follower"])
def test_a_node_is_cut_off(node, phase, options, tmp_path):
    options |= {"nodes": 3, "tp": 3}
    with Network(3, tmp_path) as network, Cluster(hosts=network.hosts, **options) as cluster:
        network.publish_leader()
        client, pids = reach(phase, cluster), cluster.pids()
        network.cut_off(node)
        gone_s = seconds_until_gone(pids)
        print(f"partition, node {node}, {phase}: gone in {gone_s:.2f} s")
        assert gone_s < GRACE_S + RANK_TIMEOUT_S
        nodes = [cluster.nodes[index] for index in range(3)]
        if node == 0:
            assert_fail_and_name("lost rank ", nodes[:1], client)
            assert_fail_and_name("lost rank 0 at node0", nodes[1:], None)
        else:
            assert_fail_and_name("lost rank 2 on node2", nodes[:2], client)
            assert_fail_and_name("lost rank 0 at node0", nodes[2:], None)


@pytest.mark.parametrize("phase", ["loading"])
@pytest.mark.parametrize("ranks", [[0], [3], [0, 1, 2, 3]], ids=["leader", "follower", "all"])
def test_a_signal_while_loading_is_no_failure(ranks, phase, options):
    with Cluster(**options) as cluster:
        reach(phase, cluster)
        for pid in [cluster.pids()[rank] for rank in ranks]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        assert [node.wait() for node in cluster.nodes.values()] == [0, 0]
        logs = "".join(node.log() for node in cluster.nodes.values())
        assert "error" not in logs and "is up" not in logs


def test_a_rank_that_freezes_as_the_group_stops_is_named(model):
    with Cluster(model, 1, tp=2, rank_timeout=RANK_TIMEOUT_S) as cluster:
        leader, pids = cluster.start(), cluster.pids()
        cluster.freeze(pids[1])
        leader.process.terminate()
        assert seconds_until_gone(pids) < GRACE_S + RANK_TIMEOUT_S
        assert_fail_and_name("rank 1 ", [leader], None)


@pytest.mark.parametrize("rank", [0, 2], ids=["leader", "follower"])
def test_a_rank_that_diverges_is_named_before_its_tokens_leave(rank, model, tmp_path):
    def corrupt_one_embedding(weights):  # Too little for the fingerprint to see.
        weights["model.embed_tokens.weight"][7, 0] += 0.001

    with Cluster(model, 3) as cluster:
        corrupt = write_checkpoint(tmp_path, edit=corrupt_one_embedding)
        leader, *_ = [cluster.launch(i, model=corrupt if i == rank else model) for i in range(3)]
        leader.await_ready()
        assert len(leader.client.run(endless([1, 2], max_tokens=1)).ids) == 1
        code, details = failure(next, leader.client.start(endless([1, 7])))
        diverged = f"rank {rank} on {socket.gethostname()} has diverged"
        assert code == StatusCode.UNAVAILABLE and diverged in details
        assert_fail_and_name(diverged, cluster.nodes.values(), None)


def test_a_rank_that_chooses_another_expert_is_named(tmp_path):
    """The ranks share one sum, so their hidden states agree, and only the routes can tell."""

    def swap_two_experts(weights):  # The fingerprint takes the router's middle row.
        router = weights["model.layers.1.mlp.gate.weight"]
        router[[0, 1]] = router[[1, 0]]

    model = write_checkpoint(tmp_path / "sound", **MIXTURE)
    astray = write_checkpoint(tmp_path / "astray", swap_two_experts, **MIXTURE)
    with Cluster(model, 3) as cluster:
        leader, *_ = [cluster.launch(i, model=astray if i == 1 else model) for i in range(3)]
        leader.await_ready()
        code, details = failure(next, leader.client.start(endless(random_prompt(20))))
        diverged = f"rank 1 on {socket.gethostname()} has diverged"
        assert code == StatusCode.UNAVAILABLE and diverged in details
        assert_fail_and_name(diverged, cluster.nodes.values(), None)


def test_a_slow_load_and_a_long_prompt_are_no_failure(heavy_model):
    with Cluster(heavy_model, 2, random_weights=True, rank_timeout=1, max_batch=1) as cluster:
        leader = cluster.start()
        load_s, started_s = time.monotonic() - leader.started_s, time.monotonic()
        assert len(leader.client.run(endless(random_prompt(64), max_tokens=1)).ids) == 1
        step_s = time.monotonic() - started_s
    if min(load_s, step_s) < 1:
        pytest.skip(f"this machine is too quick: load {load_s:.1f} s, step {step_s:.1f} s")


def test_an_idle_rank_uses_under_a_hundredth_of_a_core(model):
    with Cluster(model, 2, tp=4) as cluster:
        cluster.start().client.run(endless(max_tokens=5))
        pids, idle_s = cluster.pids(), 5
        before = list(map(cpu_time_s, pids))
        time.sleep(idle_s)
        shares = [(cpu_time_s(pid) - used) / idle_s for pid, used in zip(pids, before, strict=True)]
    print(f"shares of a core: {shares}")
    assert max(shares) < 0.01


def test_a_follower_that_comes_to_blames_itself(model):
    with Cluster(model, 2, rank_timeout=RANK_TIMEOUT_S) as cluster:
        leader, follower = cluster.start(), cluster.nodes[1]
        cluster.freeze(follower.process.pid)
        assert_fail_and_name("lost rank 1", [leader], None)
        follower.process.send_signal(signal.SIGCONT)
        assert_fail_and_name("this rank itself stalled", [follower], None)
        assert "lost rank 0" not in follower.log()
