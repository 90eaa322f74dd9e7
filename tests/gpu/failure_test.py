"""A rank that is lost while the other spins in an all-reduce leaves the card free in seconds."""

import os
import signal
import time

import pytest
from grpc import StatusCode

from tests.support.card import card_mib
from tests.support.checkpoint import write_checkpoint
from tests.support.client import endless, failure, wait_until
from tests.support.cluster import seconds_until_gone
from tests.support.program import Group

RANK_TIMEOUT_S, GRACE_S = 2, 3
FAULTS = [
    (signal.SIGKILL, 1, "nccl"),
    (signal.SIGKILL, 0, "nccl"),
    (signal.SIGSTOP, 1, "nccl"),
    (signal.SIGSTOP, 0, "nccl"),
    (signal.SIGKILL, 1, "auto"),
]


def lose_a_rank(group, number, rank):
    """The seconds until the others are gone."""
    pids, stream = group.pids(), group.client.start_streaming(endless())
    next(stream)
    os.kill(pids[rank], number)
    gone_s = seconds_until_gone(pids[1:] if (number, rank) == (signal.SIGSTOP, 0) else pids)
    group.process.kill()  # A frozen leader is for its launcher to end.
    code, details = failure(list, stream)
    assert code == StatusCode.UNAVAILABLE and (rank == 0 or "rank 1" in details), details
    assert group.wait() == (1 if rank else -signal.SIGKILL)
    return gone_s


def test_each_loss_frees_the_card_for_the_next_group(device, report, tmp_path):
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("killing a client of MPS would leave its other clients undefined")
    model = write_checkpoint(tmp_path, torch_dtype="bfloat16", max_position_embeddings=1 << 16)
    options = {"tp": 2, "share_gpu": True, "max_batch": 1, "rank_timeout": RANK_TIMEOUT_S}
    used_mib = (lambda: card_mib("used")) if device == "cuda" else (lambda: 0)
    before_mib = used_mib()
    for number, rank, path in FAULTS:
        with Group(model, device=device, allreduce=path, **options) as group:
            start_s, running_mib = time.monotonic() - group.started_s, used_mib()
            gone_s = lose_a_rank(group, number, rank)
        report(
            f"{number.name} to rank {rank}, {path}: started in {start_s:.1f} s, gone in"
            f" {gone_s:.2f} s; MiB in use {before_mib}, {running_mib}, then {used_mib()}"
        )
        assert gone_s < GRACE_S + (number == signal.SIGSTOP) * RANK_TIMEOUT_S
        assert running_mib > before_mib or device == "cpu"
        wait_until(lambda: used_mib() <= before_mib, GRACE_S)
    with Group(model, device=device, **options) as group:
        assert len(group.client.run(endless(max_tokens=3)).ids) == 3
