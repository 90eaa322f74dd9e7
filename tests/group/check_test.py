"""`lockstep check` passes a sound machine, and names the path of a wrong sum."""

import json

import pytest

from tests.support.program import lockstep

WRONG = {"LOCKSTEP_FAULT": "wrong:grpc"}


def check(*options, environment=None):
    return lockstep("check", "--device", "cpu", *options, environment=environment)


@pytest.mark.parametrize("tp", [1, 2, 3, 17])
def test_passes(tp):
    result = check("--tp", tp, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["failure"]) == (0, True, None)
    assert [rank["rank"] for rank in report["ranks"]] == list(range(tp))
    assert report["ranks"][0]["links"] == ["-"] + ["host"] * (tp - 1)
    [path] = report["paths"]
    assert (path["path"], path["result"]) == ("gRPC" if tp > 1 else "one rank", "right")
    assert path["logprob_error"] < 1e-3 and path["step_us"] > 0
    assert bool(path["sums"]) == (path["logprob_error"] > 0) == (tp > 1)


def test_takes_the_options_of_a_group_and_opens_no_model():
    result = check("--tp", 2, "--model", "/nowhere", "--max-batch", 4, "--allreduce", "peer")
    assert result.returncode == 0, result.stderr
    assert "rank 1: cpu" in result.stdout and "gRPC: right" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("PASSED")


def test_a_wrong_sum_is_named():
    result = check("--tp", 3, "--json", environment=WRONG)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"]) == (1, False)
    assert "sums through gRPC have failed" in report["failure"]
    assert [(path["path"], path["result"]) for path in report["paths"]] == [("gRPC", "failed")]
    verdict = check("--tp", 3, environment=WRONG).stdout.splitlines()[-1]
    assert verdict.startswith("FAILED: sums through gRPC")


def test_the_model_catches_a_wrong_sum_that_the_proof_has_missed():
    result = check("--tp", 8, "--json", environment={"LOCKSTEP_FAULT": "later:grpc"})
    report = json.loads(result.stdout)
    assert result.returncode == 1 and "logprobs are off" in report["failure"]
    assert report["paths"][0]["logprob_error"] > 0.2


def test_a_group_with_no_sound_path_does_not_start(model):
    options = ["--model", model, "--device", "cpu", "--tp", 2, "--prompt-ids", 1]
    result = lockstep("generate", *options, environment=WRONG)
    assert (result.returncode, result.stdout) == (1, "")
    assert "sums through gRPC have failed" in result.stderr


def test_a_missing_gpu_is_a_verdict():
    result = lockstep(
        "check", "--device", "cuda", "--json", environment={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert result.returncode == 1 and "--device cuda" in json.loads(result.stdout)["failure"]


def test_a_fall_back_to_the_cpu_is_in_the_verdict():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "NO GPU was checked" in lockstep("check", environment=hidden).stdout.splitlines()[-1]
    assert json.loads(lockstep("check", "--json", environment=hidden).stdout)["why_no_gpu"]
    assert json.loads(check("--json").stdout)["why_no_gpu"] is None
