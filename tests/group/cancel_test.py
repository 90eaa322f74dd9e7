"""Clients that leave, run out of time or stop reading."""

import pytest
from grpc import StatusCode

from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import Client, endless, failure, finish, request, wait_until
from tests.support.program import LEAN_SANITIZER, Group, resident_mib, spawn


@pytest.fixture(scope="module")
def group(long_model):
    with Group(long_model, tp=2, max_batch=2, kv_tokens=65536) as shared:
        yield shared


def test_cancel_while_decoding_or_queued(client):
    running = [client.start_streaming(endless()) for _ in range(2)]
    queued = client.start(endless())
    assert client.wait_for_load(2, waiting=1).kv_tokens_used > 0
    queued.cancel()
    client.wait_for_load(2)
    running[0].cancel()
    client.wait_for_load(1)
    running[1].cancel()
    client.assert_all_pages_return()


def test_cancel_while_preempted(long_model):
    with Group(long_model, kv_tokens=32768, prefill_tokens=2048) as group:
        client = group.client
        older = client.start_streaming(endless())
        status = client.status()
        nearly_all = status.kv_tokens_total - status.kv_tokens_used - 1000
        younger = client.start_streaming(endless(random_prompt(nearly_all)))
        assert client.wait_for_load(1, waiting=1).preemptions == 1
        younger.cancel()
        client.wait_for_load(1)
        older.cancel()
        client.assert_all_pages_return()


def test_cancel_around_the_last_step(client):
    for max_tokens in [1, 2, 3, 4] * 10:
        client.start_streaming(endless(max_tokens=max_tokens)).cancel()
    client.assert_all_pages_return()


def test_cancel_in_a_prompt_frees_its_pages_within_two_steps(tmp_path):
    """The steps are long, so that the cancel's own journey counts for none."""
    model = write_checkpoint(tmp_path, hidden_size=512, intermediate_size=4096)
    with Group(model, prefill_tokens=96) as group:
        client = group.client
        stream = client.start(request(random_prompt(1000), max_tokens=1))
        wait_until(lambda: client.status().ranks[0].steps)
        stream.cancel()
        steps_at_cancel = client.status().ranks[0].steps
        client.assert_all_pages_return()
        assert client.status().ranks[0].steps <= steps_at_cancel + 2 < 1000 // 96


def test_a_deadline_ends_the_request(client):
    code, _ = failure(finish, client.start(endless(), timeout_s=0.3))
    assert code == StatusCode.DEADLINE_EXCEEDED
    assert_stops_early(client)


def test_a_dropped_connection_ends_the_request(group, client):
    with spawn("generate", "--server", group.address, "--prompt", "a", "--ignore-eos") as process:
        try:
            client.wait_for_load(1)
        finally:
            process.kill()
    assert_stops_early(client)


def assert_stops_early(client):
    steps = client.status().ranks[0].steps
    client.assert_all_pages_return()
    assert client.status().ranks[0].steps < steps + 5000


def test_a_client_that_stops_reading_holds_up_nobody_and_loses_nothing(tmp_path):
    token_count = 20000
    model = write_checkpoint(
        tmp_path,
        architectures=["MistralForCausalLM"],
        model_type="mistral",
        sliding_window=8,
        max_position_embeddings=32768,
        hidden_size=16,
        intermediate_size=8,
        num_hidden_layers=1,
    )
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with (
        Group(model, LEAN_SANITIZER, max_batch=2) as group,
        Client(group.address, options=small_window) as stalled,
    ):
        expected = group.client.run(endless(max_tokens=200)).ids
        resident_before_mib = resident_mib(group.process.pid)
        stream = stalled.start(endless(max_tokens=token_count, top_logprobs=20))
        messages = [next(stream)]
        assert group.client.run(endless(max_tokens=200)).ids == expected
        group.client.assert_all_pages_return()
        # A kibibyte for each token that waits, and its KV.
        assert resident_mib(group.process.pid) - resident_before_mib < token_count / 1024
        messages += stream

    completion = finish(messages)
    assert len(completion.logprobs) == token_count and completion.ids[:200] == expected
    assert len(messages) < token_count / 10, "the stream was never held back"
