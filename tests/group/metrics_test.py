"""The HTTP port: /metrics, /health and /ready; and the log."""

import json
import socket
import time

import pytest

from tests.support.checkpoint import random_prompt
from tests.support.client import endless, failure, wait_until
from tests.support.cluster import free_port
from tests.support.monitor import fetch, monitor_address, scrape
from tests.support.program import Group, Server, error_line, lockstep

ANY_PORT = "127.0.0.1:0"
NAME = 'a"} 1\nfake{b="\\é\udcff'  # The last is a byte that is not UTF-8.
HOST = socket.gethostname()


@pytest.fixture(scope="module")
def group(long_model):
    options = {"max_batch": 2, "max_queue": 1, "kv_tokens": 1 << 18, "log_format": "json"}
    with Group(
        long_model, tp=2, served_model_name=NAME, metrics_listen=ANY_PORT, **options
    ) as shared:
        yield shared


def growth(group, before, expected):
    """How all samples have grown, once those in `expected` have grown by that much."""

    def reached():
        grown = {key: value - before[key] for key, value in scrape(group).items()}
        return grown if all(grown[key] == value for key, value in expected.items()) else None

    return wait_until(reached)


def calls(outcome):
    return "lockstep_generate_calls_total", outcome


def refusals(cause):
    return "lockstep_refusals_total", cause


def test_tokens_and_times_add_up(group, client):
    before, prompt = scrape(group), random_prompt(40)
    started_s = time.monotonic()
    for _ in range(2):
        client.run(endless(prompt, max_tokens=10))
    expected = {
        "lockstep_prompt_tokens_total": 80,
        "lockstep_cached_tokens_total": 32,
        "lockstep_generated_tokens_total": 20,
        "lockstep_steps_total": 20,
        "lockstep_queue_time_seconds_count": 2,
        "lockstep_time_to_first_token_seconds_count": 2,
        "lockstep_time_between_tokens_seconds_count": 18,
        calls("completed"): 2,
    }
    grown = growth(group, before, expected)
    elapsed_s = time.monotonic() - started_s
    first_s = grown["lockstep_time_to_first_token_seconds_sum"]
    assert 0 <= grown["lockstep_queue_time_seconds_sum"] < first_s
    assert first_s < first_s + grown["lockstep_time_between_tokens_seconds_sum"] < elapsed_s
    for rank in "01":
        assert 0 < grown["lockstep_rank_step_seconds_total", rank, HOST] < elapsed_s

    name = "lockstep_time_between_tokens_seconds"
    buckets = [(float(key[1]), count) for key, count in grown.items() if key[0] == name + "_bucket"]
    bounds, counts = zip(*buckets, strict=True)
    assert list(counts) == sorted(counts) and buckets[-1] == (float("inf"), 18)
    added = [count - below for below, count in zip((0, *counts), counts, strict=False)]
    least_s = sum(bound * count for bound, count in zip((0, *bounds), added, strict=False))
    most_s = sum(bound * count for bound, count in zip(bounds, added, strict=True) if count)
    assert least_s <= grown[name + "_sum"] <= most_s


def test_the_load_and_how_calls_end(group, client):
    before = scrape(group)
    streams = [client.start(endless()) for _ in range(3)]
    total = client.wait_for_load(2, waiting=1).kv_tokens_total
    now = scrape(group)
    assert now["vllm:num_requests_running"] == now["lockstep_requests_running"] == 2
    assert now["vllm:num_requests_waiting"] == now["lockstep_requests_waiting"] == 1
    assert now["lockstep_kv_capacity_tokens"] == total
    assert (
        0 < now["vllm:kv_cache_usage_perc"] == pytest.approx(now["lockstep_kv_used_tokens"] / total)
    )

    failure(client.run, endless())
    failure(client.run, endless([]))
    failure(list, client.method("vllm.grpc.engine.VllmEngine.Generate")(mm_inputs={}))
    for stream in streams:
        stream.cancel()
    client.assert_all_pages_return()
    failure(client.run, endless(logit_bias=dict.fromkeys(range(20000), float("-inf"))))
    outcomes = {"completed": 0, "cancelled": 3, "invalid": 2, "queue_full": 1, "failed": 1}
    expected = {calls(outcome): count for outcome, count in outcomes.items()}
    causes = {"invalid": 1, "unsupported": 1, "queue_full": 1, "too_long": 0, "draining": 0}
    expected |= {refusals(cause): count for cause, count in causes.items()}
    growth(group, before, {**expected, "vllm:kv_cache_usage_perc": 0})


def test_refusals_are_counted_by_cause(group, client):
    before = scrape(group)
    failure(client.run, endless(max_tokens=1 << 20))
    failure(client.detokenize, [1 << 20])
    growth(group, before, {refusals("too_long"): 1, refusals("invalid"): 1, calls("invalid"): 1})


def test_a_call_is_logged_at_debug_level_without_its_text(model):
    with Group(model, log_level="debug") as group:
        generate = group.client.method("vllm.grpc.engine.VllmEngine.Generate")
        parameters = {"max_tokens": 3, "ignore_eos": True, "stop": ["secret"]}
        list(generate(request_id="a\nb", text="secret", sampling_params=parameters))
        wait_until(lambda: "request 1" in group.log())
        failure(group.client.generate, "secret", max_tokens=5000)
        wait_until(lambda: "request 2 too_long: finish=- " in group.log())
        counts = "finish=length n=1 prompt_tokens=7 cached_tokens=0 completion_tokens=3"
        [line] = [each for each in group.log().splitlines() if "request 1" in each]
        assert f"debug: rank 0: request 1 completed: {counts} " in line
        assert line.endswith(" id=a\\x0ab") and "secret" not in group.log()


def test_a_name_stays_text(group, client):
    assert 'model_name="a\\"} 1\\nfake{b=\\"\\\\é?"}' in fetch(group, "/metrics")[1]
    assert client.status().model == NAME[:-1] + "?"


def test_the_log_is_json_from_every_rank_and_has_no_prompt(group, client):
    client.run(endless("a secret prompt", max_tokens=1))
    failure(client.run, endless("a secret prompt", max_tokens=1 << 30))
    lines = [json.loads(line) for line in group.log().splitlines()]
    assert all(list(line) == ["time", "level", "rank", "message"] for line in lines)
    assert {line["rank"] for line in lines} == {0, 1}
    assert any(line["message"].startswith(NAME[:-1]) for line in lines)
    assert "secret" not in group.log()


def test_other_requests_harm_nothing(group):
    assert fetch(group, "/")[0] == 404
    assert fetch(group, "/metrics", "DELETE")[0] == 501
    assert fetch(group, "/ready?verbose", "HEAD") == (200, "")
    host, port = monitor_address(group).split(":")
    for data in b"\0\xff\r\n\r\n", b"GET /metrics HTTP/1.1\r\n\r\n" * 50, b"GET /met":
        with socket.create_connection((host, port), 30) as connection:
            connection.sendall(data)
    assert fetch(group, "/health")[0] == 200


def test_a_bad_or_taken_port_is_refused_before_loading(group):
    serve = ["serve", "--model", "/nowhere", "--listen", ANY_PORT, "--metrics-listen"]
    assert "--metrics-listen: '9090' is not" in error_line(lockstep(*serve, "9090"), 2)
    line = error_line(lockstep(*serve, monitor_address(group), "--log-format", "json"), 1)
    assert monitor_address(group) in json.loads(line)["message"]


def probes(server):
    return fetch(server, "/health")[0], fetch(server, "/ready")[0], scrape(server)["lockstep_ready"]


def test_every_node_answers_from_before_loading(long_model):
    leader = f"127.0.0.1:{free_port()}"
    token = {"LOCKSTEP_CLUSTER_TOKEN": "token"}
    options = {"nodes": 3, "leader": leader, "metrics_listen": ANY_PORT, "drain_timeout": 600}
    with (
        Server(long_model, token, node_rank=1, **options) as second,
        Server(long_model, token, node_rank=0, **options) as first,
    ):
        assert probes(first) == probes(second) == (200, 503, 0)
        # A launcher gives all the processes of a host one command line, and so one port.
        options["metrics_listen"] = monitor_address(second)
        place = {"RANK": "2", "WORLD_SIZE": "3", "LOCAL_RANK": "1"}
        with Server(long_model, token | place, **options) as third:
            first.await_ready()
            assert probes(first) == (200, 200, 1)
            wait_until(lambda: probes(second) == (200, 200, 1))

            running = first.client.start_streaming(endless())
            first.process.terminate()
            wait_until(lambda: probes(first) == (200, 503, 0))
            assert scrape(first)["vllm:num_requests_running"] == 1
            running.cancel()
            assert [each.wait() for each in (first, second, third)] == [0, 0, 0]
