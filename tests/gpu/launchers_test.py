"""mpirun and torchrun start a group on the GPU, which then idles quietly."""

import importlib.util
import os
import re
import shutil
import signal
import time

import pytest

from tests.support.checkpoint import write_checkpoint
from tests.support.cluster import free_port, mpirun, sampled_ids, torchrun
from tests.support.program import Group, cpu_time_s

IDLE_S = 5
# NCCL lets ranks on one GPU use P2P from 2.30 on.
TRANSPORTS = {"cuda": "transport: (NET/Socket|P2P/)", "cpu": "transport: gRPC"}


@pytest.mark.parametrize("launcher", [mpirun, torchrun])
def test_starts_a_group(launcher, device, start_group, mps_environment, report, tmp_path):
    if not (shutil.which("mpirun") if launcher is mpirun else importlib.util.find_spec("torch")):
        pytest.skip(f"this needs {launcher.__name__}")
    model = write_checkpoint(tmp_path, torch_dtype="bfloat16", head_dim=64)
    with start_group(model, 2, max_batch=1) as group:
        expected = sampled_ids("--server", group.address)

    environment = mps_environment | {"MASTER_PORT": str(free_port() - 1)}
    options = {"device": device, "share_gpu": True, "max_batch": 1}
    with Group(model, environment, under=launcher(2), **options) as group:
        ids, ranks = sampled_ids("--server", group.address), group.client.status().ranks
        before_s = [cpu_time_s(rank.pid) for rank in ranks]
        time.sleep(IDLE_S)
        shares = [(cpu_time_s(rank.pid) - before_s[rank.rank]) / IDLE_S for rank in ranks]
        os.kill(ranks[1].pid, signal.SIGTERM)
        status, log = group.wait(), group.log()
    report(f"{launcher.__name__}: an idle rank uses {max(shares):.1%} of a core\n{log}")
    assert (ids, status, len(ranks)) == (expected, 0, 2)
    assert all(rank.device.startswith(device) for rank in ranks)
    assert len(re.findall(TRANSPORTS[device], log)) == 2
    assert max(shares) < 0.01
