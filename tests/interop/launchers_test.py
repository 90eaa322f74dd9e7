"""The real mpirun, torchrun and Slurm start a group, from the examples that we ship."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import binary, wait_until
from tests.support.cluster import free_port, mpirun, sampled_ids, seconds_until_gone, torchrun
from tests.support.namespaces import Network
from tests.support.program import Group, lockstep
from tests.support.slurm import Slurm

EXAMPLES = Path(__file__).parents[2] / "tools/examples"
KEY = "LOCKSTEP_API_KEY=key"


@pytest.fixture
def settings(model):
    """A command's prefix that gives it what the examples expect."""
    path = os.pathsep.join([str(binary().parent), os.path.dirname(sys.executable), os.defpath])
    return [
        "env",
        f"PATH={path}",
        f"MODEL={model}",
        "GPUS_PER_NODE=2",
        "CUDA_VISIBLE_DEVICES=",
        KEY,
    ]


def check_group(ready_file, hosts, ids, under):
    """Returns the ranks' process ids."""
    wait_until(ready_file.exists, 120)
    server, under = ["--server", ready_file.read_text().strip()], [*under, "env", KEY]
    ranks = json.loads(lockstep("status", *server, "--json", under=under).stdout)["ranks"]
    assert [rank["host"] for rank in ranks] == hosts
    assert sampled_ids(*server, under=under) == ids
    return [rank["pid"] for rank in ranks]


def launch(stack, command):
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
    stack.callback(process.terminate)
    return process


def in_folder(folder):
    return ["env", f"--chdir={folder}"]


@pytest.mark.parametrize("launcher", [mpirun, torchrun])
def test_one_host_needs_no_options_and_a_killed_launcher_leaves_no_rank(
    launcher, model, ids_of_one_rank
):
    with Group(model, {"MASTER_PORT": str(free_port() - 1)}, under=launcher(3)) as group:
        pids = group.pids()
        assert len(pids) == 3
        assert sampled_ids("--server", group.address) == ids_of_one_rank
        group.process.kill()
        group.wait()
        assert seconds_until_gone(pids) < 3


def test_the_torchrun_example_on_two_nodes(settings, ids_of_one_rank, tmp_path):
    with Network(2, tmp_path) as network:
        network.publish_leader()
        network.hosts[0].hosts_file.write_text("")  # torchrun's own store needs real addresses.
        for host in network.hosts:
            host.learn(network.address(0), "node0")
            host.learn(network.address(1), "node1")
        prefix = [*settings, "LOCKSTEP_CLUSTER_TOKEN=token", *in_folder(tmp_path)]
        agents = [
            launch(network, [*host.enter, *prefix, EXAMPLES / "torchrun.sh", "node0", str(i)])
            for i, host in enumerate(network.hosts)
        ]
        hosts, elsewhere = ["node0"] * 2 + ["node1"] * 2, network.hosts[1].enter
        pids = check_group(tmp_path / "lockstep.ready", hosts, ids_of_one_rank, elsewhere)
        os.kill(pids[3], signal.SIGTERM)
        assert [agent.wait(60) for agent in agents] == [0, 0]


def test_the_mpirun_example_on_two_nodes(settings, ids_of_one_rank, tmp_path):
    with Network(2, tmp_path) as network:
        network.publish_leader()
        first, second = network.hosts
        ssh = tmp_path / "enter"
        ssh.write_text(f'#!/bin/sh\nshift\nexec {" ".join(second.enter)} sh -c "$*"\n')
        ssh.chmod(0o755)
        allowances = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
        prefix = [*settings, *allowances, f"OMPI_MCA_plm_rsh_agent={ssh}", *in_folder(tmp_path)]
        job = launch(network, [*first.enter, *prefix, EXAMPLES / "mpirun.sh", "node0", "node1"])
        hosts = ["node0"] * 2 + ["node1"] * 2
        pids = check_group(tmp_path / "lockstep.ready", hosts, ids_of_one_rank, second.enter)
        os.kill(pids[0], signal.SIGTERM)
        assert job.wait(60) == 0


def test_the_slurm_example_on_one_node(settings, ids_of_one_rank, tmp_path):
    script = (EXAMPLES / "slurm.sbatch").read_text().replace("#SBATCH --gpus-per-node=8\n", "")
    smaller = ["--nodes=1", "--ntasks-per-node=4", f"--chdir={tmp_path}", "--parsable"]
    with Slurm() as slurm:
        job = slurm.run(*settings, "sbatch", *smaller, input=script).strip()
        ready_file = tmp_path / f"lockstep-{job}.ready"
        pids = check_group(ready_file, ["gpu01"] * 4, ids_of_one_rank, slurm.enter)
        slurm.run("scancel", "--signal=TERM", job)
        seconds_until_gone(pids)
        wait_until(lambda: not slurm.run("squeue", "--noheader"))
        assert "JobState=COMPLETED" in slurm.run("scontrol", "show", "job", job)
    assert "draining" in (tmp_path / f"slurm-{job}.out").read_text()
