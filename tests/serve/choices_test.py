"""`n` and `cache_salt` in our own service."""

import pytest
from grpc import StatusCode

from tests.support.checkpoint import random_prompt
from tests.support.client import STOP, endless, failure, finish, request
from tests.support.program import Group


@pytest.fixture(scope="module")
def client(model):
    with Group(model, max_batch=4, max_queue=2) as group:
        yield group.client
        group.client.assert_all_pages_return()


def choices(client, prompt, n, **fields):
    replies = list(client.start(request(prompt, n=n, **fields)))
    assert {each.index for each in replies} == set(range(n))
    return [finish(each for each in replies if each.index == index) for index in range(n)]


def test_each_choice_is_the_request_of_its_own_seed(client):
    fields = {"max_tokens": 40, "stop": list("abcdefghij"), "ignore_eos": True, "logprobs": True}
    together = choices(client, "the é", 6, seed=7, **fields)
    for index, choice in enumerate(together):
        alone = client.generate("the é", seed=7 + index, **fields)
        assert (choice.ids, choice.text) == (alone.ids, alone.text)
        assert (choice.finish_reason, choice.usage) == (alone.finish_reason, alone.usage)
        assert [entry.id for entry in choice.logprobs] == choice.ids
    assert len({len(each.ids) for each in together if each.finish_reason == STOP}) > 1


def test_choices_without_a_seed_differ(client):
    together = choices(client, [1], 4, max_tokens=12, ignore_eos=True)
    assert len({tuple(each.ids) for each in together}) == 4


def test_choices_share_their_prefill(client):
    together = choices(client, random_prompt(500, seed=1), 4, max_tokens=1)
    assert sorted(each.usage.cached_tokens for each in together) == [0, 496, 496, 496]


def test_more_choices_than_could_ever_be_admitted_are_invalid(client):
    code, details = failure(client.run, endless(n=7))
    assert code == StatusCode.INVALID_ARGUMENT and "n: 7 is more than the 6" in details


def test_only_requests_with_the_same_salt_share_a_prefix(client):
    prompt, salts = random_prompt(40, seed=2), ["", "a", "a\0", "é", "a", ""]
    usages = [client.generate(prompt, max_tokens=1, cache_salt=salt).usage for salt in salts]
    assert [usage.cached_tokens for usage in usages] == [0, 0, 0, 0, 32, 32]
