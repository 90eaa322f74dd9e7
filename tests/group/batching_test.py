"""Continuous batching, preemption and prefix reuse change nobody's answer."""

import pytest

from tests.support import traffic
from tests.support.checkpoint import random_prompt
from tests.support.client import endless, finish, request, values
from tests.support.program import Group


@pytest.fixture(scope="module")
def alone(model):
    """On one rank, with a cache so small that the next request finds little to reuse."""
    with Group(model, max_batch=1, kv_tokens=256) as group:
        return [group.client.run(each) for each in traffic.crowd()]


def assert_same(completions, alone):
    for one, other in zip(completions, alone, strict=True):
        assert (one.ids, one.text) == (other.ids, other.text)
        logprobs = values(one.prompt_logprobs + one.logprobs)
        assert logprobs == pytest.approx(values(other.prompt_logprobs + other.logprobs), abs=2e-4)


@pytest.mark.parametrize("tp", [1, 2])
def test_a_crowd_gets_what_each_gets_alone(tp, model, alone):
    with Group(model, tp=tp, kv_tokens=traffic.ROOMY_KV_TOKENS) as group:
        rush = traffic.rush(group.client, traffic.crowd(), lambda rush: rush.most_running > 16)
    assert_same(rush.completions, alone)
    assert rush.prefix_hits() >= 16 and rush.preemptions_seen == 0


@pytest.mark.parametrize("tp", [1, 2])
def test_preemption_is_unseen(tp, model, alone):
    with Group(model, tp=tp, kv_tokens=traffic.TIGHT_KV_TOKENS, prefill_tokens=40) as group:
        rush = traffic.rush(group.client, traffic.crowd(), lambda rush: rush.preemptions_seen)
    assert_same(rush.completions, alone)
    assert rush.prefix_hits() > 0


def cached_tokens(client, prompt):
    return client.generate(prompt, max_tokens=1).usage.cached_tokens


def test_whole_pages_of_a_prefix_are_reused(client):
    prompt = random_prompt(64)
    assert cached_tokens(client, prompt) == 0
    assert cached_tokens(client, prompt) == 48  # The last token is always computed.
    assert cached_tokens(client, [*prompt, 1]) == 64
    assert cached_tokens(client, [*prompt[:40], 299, *prompt[41:]]) == 32
    assert cached_tokens(client, prompt[16:]) == 0


def test_prompts_that_arrive_together_are_computed_once(model, reference):
    prompt = random_prompt(1000)
    # Those that wait for the first have a slot kept for them, and need no place in the queue.
    with Group(model, tp=2, prefill_tokens=4096, max_batch=8, max_queue=0) as group:
        completions = group.client.run_together([endless(prompt, max_tokens=4)] * 8)
    assert sorted(each.usage.cached_tokens for each in completions) == [0] + [992] * 7
    for each in completions:
        assert reference.shortfalls(prompt, each.ids).max() < 2e-4


def test_reuse_can_be_turned_off(model, alone):
    with Group(model, no_prefix_reuse=True, kv_tokens=traffic.TIGHT_KV_TOKENS) as group:
        assert [cached_tokens(group.client, random_prompt(64)) for _ in range(2)] == [0, 0]
        rush = traffic.rush(group.client, traffic.crowd(), lambda rush: rush.preemptions_seen)
    assert_same(rush.completions, alone)
    assert rush.prefix_hits() == 0


def test_generated_tokens_are_reused_by_the_next_turn(client, reference):
    prompt = random_prompt(10)
    history = prompt + client.generate(prompt, max_tokens=60, ignore_eos=True, seed=1).ids
    completion = client.generate(history, max_tokens=5, temperature=0)
    assert completion.usage.cached_tokens == 64
    assert reference.shortfalls(history, completion.ids).max() < 2e-4


def test_the_least_recently_used_prefix_is_evicted(model):
    first, second, third = (random_prompt(65, seed) for seed in range(3))
    with Group(model, kv_tokens=144) as group:
        order = [first, second, first, third, first, second]
        assert [cached_tokens(group.client, each) for each in order] == [0, 0, 64, 0, 64, 0]


def test_a_stream_flows_while_a_long_prompt_is_read(long_model):
    with Group(long_model, prefill_tokens=16) as group:
        stream = group.client.start_streaming(endless())
        long_call = group.client.start(request(random_prompt(200_000), max_tokens=1))
        group.client.wait_for_load(2)
        # More than the stream can have made so far, so these were not waiting in a buffer.
        token_count = group.client.status().ranks[0].steps + 50
        while token_count > 0:
            token_count -= len(next(stream).token_ids)
        assert group.client.status().running_requests == 2
        stream.cancel()
        long_call.cancel()


def test_waiting_requests_start_in_their_order(long_model):
    with Group(long_model, max_batch=1) as group:
        client = group.client
        first = client.start_streaming(endless())
        second = client.start(endless())
        client.wait_for_load(1, waiting=1)
        third = client.start(endless(max_tokens=3))
        client.wait_for_load(1, waiting=2)
        first.cancel()
        assert next(second).token_ids
        assert client.status().waiting_requests == 1
        second.cancel()
        assert len(finish(third).ids) == 3
