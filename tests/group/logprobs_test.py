"""Logprobs of generated tokens and of prompts."""

import numpy as np
import pytest

from tests.support.checkpoint import random_prompt
from tests.support.client import LENGTH, values

TOLERANCE = 2e-4


def assert_entries(entries, reference, ids, first, top_count=0):
    """`entries` are those of ids[first:]."""
    assert [entry.id for entry in entries] == ids[first:]
    for entry, row in zip(entries, reference.logprobs(ids[:-1])[first - 1 :], strict=True):
        assert entry.logprob == pytest.approx(row[entry.id], abs=TOLERANCE)
        assert len({each.id for each in entry.top}) == top_count
        assert values(entry.top) == pytest.approx(np.sort(row)[::-1][:top_count], abs=TOLERANCE)
        assert values(entry.top) == pytest.approx([row[t.id] for t in entry.top], abs=TOLERANCE)


def test_none_unless_asked_for(client):
    completion = client.generate(random_prompt(5), max_tokens=3)
    assert completion.logprobs == completion.prompt_logprobs == []


@pytest.mark.parametrize("top_count", [0, 1, 20])
def test_generated_tokens_are_scored_before_temperature_and_bias(top_count, client, reference):
    prompt = random_prompt(9)
    completion = client.generate(
        prompt,
        max_tokens=30,
        logprobs=True,
        top_logprobs=top_count,
        temperature=2.5,
        logit_bias={4: 3},
        seed=1,
    )
    assert_entries(completion.logprobs, reference, prompt + completion.ids, len(prompt), top_count)


@pytest.mark.parametrize("top_count", [0, 5])
def test_prompt_scores_come_first_and_reuse_leaves_none_out(top_count, client, reference):
    prompt = random_prompt(200, seed=top_count)
    client.generate(prompt, max_tokens=1)
    completion = client.generate(prompt, max_tokens=3, prompt_logprobs=True, top_logprobs=top_count)
    assert_entries(completion.prompt_logprobs, reference, prompt, 1, top_count)
    first_with_tokens = next(i for i, each in enumerate(completion.messages) if each.token_ids)
    assert not any(each.prompt_logprobs for each in completion.messages[first_with_tokens:])


def test_filters_do_not_change_a_score(client, reference):
    prompt = random_prompt(50)
    completion = client.generate(prompt, max_tokens=2, prompt_logprobs=True, top_p=0.1, top_k=2)
    assert_entries(completion.prompt_logprobs, reference, prompt, 1)


@pytest.mark.parametrize("first", [1, 16, 17, 64, 65, 99, 100])
def test_scoring_from_a_position_reuses_what_is_before_it(first, client, reference):
    prompt = random_prompt(100)
    client.generate(prompt, max_tokens=1)
    completion = client.generate(
        prompt, max_tokens=1, prompt_logprobs=True, prompt_logprobs_from=first
    )
    assert_entries(completion.prompt_logprobs, reference, prompt, first)
    assert completion.usage.cached_tokens == (first - 1) // 16 * 16


@pytest.mark.parametrize("length", [2, 1024])
def test_score_only_may_fill_the_context(length, client, reference):
    prompt = random_prompt(length)
    completion = client.generate(prompt, score_only=True, prompt_logprobs=True, top_logprobs=2)
    assert_entries(completion.prompt_logprobs, reference, prompt, 1, 2)
    assert (completion.ids, completion.text, completion.finish_reason) == ([], "", LENGTH)
    assert completion.usage.prompt_tokens == length


def test_one_token_has_nothing_to_score(client):
    completion = client.generate([5], score_only=True, prompt_logprobs=True)
    assert (completion.ids, completion.prompt_logprobs) == ([], [])
