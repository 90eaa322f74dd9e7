"""A path that sums wrongly, or never, is named by `lockstep check` and left out by a group."""

import json
import time

import pytest

from tests.support import stories
from tests.support.nccl import MENDED, with_nccl
from tests.support.program import lockstep, public_data

PEER, WINDOW, NCCL = "peer memory", "NCCL in a symmetric window", "NCCL"


def check(tp, environment, *options):
    """The exit status, the report, and the seconds that it took."""
    started_s = time.monotonic()
    options = ["--tp", tp, "--device", "cuda", "--share-gpu", "--json", *options]
    result = lockstep("check", *options, environment=environment)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout), time.monotonic() - started_s


def paths_that(report, result):
    return [path["path"] for path in report["paths"] if path["result"] == result]


@pytest.mark.parametrize(("tp", "paths"), [(1, ["one rank"]), (2, [PEER, NCCL])])
def test_passes(tp, paths, gpu, mps_environment, report):
    status, found, _ = check(tp, mps_environment)
    report(json.dumps(found))
    assert (status, paths_that(found, "right")) == (0, paths)


def test_passes_on_every_path_of_eight_ranks_within_a_minute(gpu, mps_environment, report):
    environment = mps_environment | with_nccl(MENDED, symmetric=True)
    status, found, elapsed_s = check(8, environment, "--allreduce", "peer")
    report(f"in {elapsed_s:.1f} s: {json.dumps(found['paths'])}")
    assert (status, paths_that(found, "right")) == (0, [PEER, WINDOW, NCCL])
    assert elapsed_s < 60


@pytest.mark.parametrize("kind", ["wrong", "later"])
def test_names_a_wrong_path(kind, gpu, mps_environment, report):
    status, found, _ = check(2, mps_environment | {"LOCKSTEP_FAULT": f"{kind}:peer"})
    report(found["failure"])
    assert (status, paths_that(found, "failed"), paths_that(found, "right")) == (1, [PEER], [NCCL])
    assert PEER in found["failure"]


@pytest.mark.parametrize("kind", ["wrong", "lost"])
def test_auto_falls_back_and_serves_the_right_text(kind, gpu, start_group, report):
    fault = {"LOCKSTEP_FAULT": f"{kind}:peer"}
    with start_group(public_data("stories260K"), 2, fault, **stories.LIMITS) as group:
        ids, log = stories.tell_story(group), group.log()
    report(f"{stories.check_story(ids)}\n{log}")
    assert f"sums through {PEER} have failed, so they go through {NCCL}: " in log


def test_a_hang_ends_within_30_s_with_the_path_and_a_likely_cause(gpu, report):
    """Without MPS, since the ranks exit while their kernels still wait."""
    status, found, elapsed_s = check(2, {"LOCKSTEP_FAULT": "lost:nccl"})
    report(f"in {elapsed_s:.1f} s: {found['failure']}")
    assert status == 1 and elapsed_s < 30
    assert f"sums through {NCCL}" in found["failure"] and "ACS" in found["failure"]


def test_settings_that_a_cluster_has_left_are_overridden(gpu, start_group):
    left = {"NCCL_GRAPH_MIXING_SUPPORT": "0", "NCCL_COMM_BLOCKING": "0"}
    model = public_data("stories260K")
    with start_group(model, 2, left, allreduce="nccl", **stories.LIMITS) as group:
        ids, log = stories.tell_story(group), group.log()
    stories.check_story(ids)
    assert all(log.count(f"{name} is set to 1 instead of 0") == 1 for name in left), log
