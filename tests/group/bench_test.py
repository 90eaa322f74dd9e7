"""The benchmarks do the work that they report."""

import json

import pytest

from tests.support.program import error_line, lockstep


def bench(*arguments):
    result = lockstep("bench", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def rows(*arguments):
    return [json.loads(line) for line in bench(*arguments, "--json").splitlines()]


@pytest.fixture
def own_group(model, tmp_path):
    (tmp_path / "config.json").write_bytes((model / "config.json").read_bytes())
    return ["--model", tmp_path, "--random-weights", "--device", "cpu", "--tp", 2]


def test_decode(own_group):
    arguments = ["decode", *own_group, "--batch", "1,4", "--context", "64,128", "--steps", 8]
    table = rows(*arguments)
    shapes = sorted((row["batch"], round(row["context"] / 64)) for row in table)
    assert shapes == [(1, 1), (1, 2), (4, 1), (4, 2)]
    for row in table:
        assert row["tokens_per_s"] == pytest.approx(row["batch"] * 1e3 / row["step_ms"], rel=0.01)
    assert len(bench(*arguments).splitlines()) > len(table)


def test_prefill(own_group):
    table = rows("prefill", *own_group, "--context", "32,300")
    assert [row["context"] for row in table] == [32, 300]
    for row in table:
        assert row["tokens_per_s"] == pytest.approx(row["context"] * 1e3 / row["step_ms"], rel=0.01)


@pytest.mark.parametrize("command", ["decode", "prefill"])
def test_a_context_beyond_the_models_is_refused(command, own_group):
    result = lockstep("bench", command, *own_group, "--context", 2000)
    assert result.returncode == 2 and "1024" in result.stderr.splitlines()[-1]


def test_serve_at_a_concurrency(group):
    load = ["--concurrency", 4, "--requests", 12, "--prompt-tokens", 8, "--output-tokens", 10]
    [row] = rows("serve", "--server", group.address, *load, "--prefix-tokens", 64)
    assert row["tokens_per_s"] * row["elapsed_s"] == pytest.approx(12 * 10, rel=0.01)
    assert 8 * 64 <= row["cached_tokens"] <= 11 * 64
    assert 0 < row["first_token_median_ms"] <= row["first_token_p99_ms"] < row["elapsed_s"] * 1e3
    assert 0 <= row["between_tokens_median_ms"] <= row["between_tokens_p99_ms"]
    assert "time to first token" in bench("serve", "--server", group.address, *load)


def test_serve_at_a_rate(own_group):
    load = ["--rate", 100, "--requests", 50, "--prompt-tokens", 2, "--output-tokens", 1]
    [row] = rows("serve", *own_group, *load)
    assert row["requests"] == 50
    assert row["elapsed_s"] > 0.15  # Fifty gaps sum to 0.5 s, and to this little once in 10^11.


def test_serve_fails_if_a_call_does(group):
    result = lockstep("bench", "serve", "--server", group.address, "--prompt-tokens", 2000)
    assert "1024" in error_line(result, 2)


@pytest.mark.parametrize(("options", "tp"), [([], 2), (["--tp", 3], 3)])
def test_allreduce(options, tp):
    arguments = ["allreduce", "--device", "cpu", "--kib", "1,300", *options]
    table = rows(*arguments)
    assert [row["bytes"] for row in table] == [1 << 10, 300 << 10]
    assert all((row["tp"], row["path"]) == (tp, "gRPC") for row in table)
    assert all(row["shared_device"] and row["time_us"] > 0 for row in table)
    assert bench(*arguments).count("gRPC") == len(table)


def test_allreduce_needs_two_ranks():
    assert "--tp 2" in error_line(lockstep("bench", "allreduce", "--device", "cpu", "--tp", 1), 2)


def test_the_cost_of_control_grows_no_faster_than_the_group():
    """In the leader's CPU time, which depends far less on the cores than the round trip does."""
    cost_us = {
        tp: rows("control", "--tp", tp, "--steps", 200)[0]["leader_cpu_us"] for tp in (2, 16)
    }
    assert 0 < cost_us[2] < cost_us[16] < 2 * 15 * cost_us[2]
