"""A group spread over hosts."""

import json

import pytest

from tests.support.certificates import write_certificate
from tests.support.client import wait_until
from tests.support.cluster import Cluster, sampled_ids
from tests.support.namespaces import Network
from tests.support.program import lockstep


@pytest.mark.parametrize("nodes", [2, 4])
def test_four_ranks_give_the_tokens_of_one(nodes, model, ids_of_one_rank, tmp_path):
    ready_file = tmp_path / "ready"
    options = {"tp": 4, "listen": "0.0.0.0:0", "ready_file": ready_file}
    with (
        Network(nodes, tmp_path) as network,
        Cluster(model, nodes, network.hosts, **options) as cluster,
    ):
        network.publish_leader()
        cluster.start()
        server, elsewhere = ["--server", ready_file.read_text().strip()], network.hosts[-1].enter
        assert sampled_ids(*server, under=elsewhere) == ids_of_one_rank
        ranks = json.loads(lockstep("status", *server, "--json", under=elsewhere).stdout)["ranks"]
        assert [rank["host"] for rank in ranks] == [f"node{i * nodes // 4}" for i in range(4)]
        assert (
            f"rank 3: on node{nodes - 1} (pid {ranks[3]['pid']}), cpu"
            in cluster.nodes[nodes - 1].log()
        )


def test_a_leader_whose_name_does_not_resolve_yet_is_waited_for(model, tmp_path):
    chain, key = write_certificate(tmp_path, "ranks")
    options = {"cluster_tls_cert": chain, "cluster_tls_key": key}
    with Network(2, tmp_path) as network, Cluster(model, 2, network.hosts, **options) as cluster:
        leader, follower = cluster.launch_all()
        wait_until(lambda: "waiting for rank 0 at node0:29555" in follower.log())
        wait_until(lambda: "for rank 1" in leader.log())
        network.publish_leader()
        leader.await_ready()
