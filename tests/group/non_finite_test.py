"""Logits that are not finite fail their own request alone."""

import numpy as np
import pytest
from grpc import StatusCode

from tests.support.checkpoint import ignore_context, random_prompt, write_checkpoint
from tests.support.client import endless, failure, finish, request
from tests.support.program import Group

POISON = 299
NO_POISON = {"logit_bias": {POISON: -np.inf}}
TAILS = [{}, {"top_p": 0.9}, {"temperature": 0}, {"prompt_logprobs": True}]


def assert_fails(client, message):
    code, details = failure(client.run, message)
    assert code == StatusCode.INTERNAL and "not finite" in details


def poison(weights):
    weights["model.embed_tokens.weight"][POISON] = np.nan


def test_nan_spreads_neither_in_a_batch_nor_through_the_cache(tmp_path):
    healthy = [endless(random_prompt(n), max_tokens=40, **NO_POISON) for n in (1, 15, 17, 50)]
    with Group(write_checkpoint(tmp_path, edit=poison), tp=2, kv_tokens=512) as group:
        client = group.client
        expected = [client.run(each).ids for each in healthy]
        for _ in range(2):  # Fills every page with NaN, and offers none for reuse.
            assert_fails(client, request([POISON] * 511))
        streams = [client.start(each) for each in healthy]
        for fields in TAILS:
            assert_fails(client, request([1, POISON, 2], **fields))
        assert [finish(stream).ids for stream in streams] == expected
        client.assert_all_pages_return()


def test_tokens_before_the_failure_are_delivered(tmp_path):
    with Group(write_checkpoint(tmp_path, edit=poison)) as group:
        stream = group.client.start(endless(logit_bias={POISON: 100}))
        assert next(stream).token_ids == [POISON]
        assert failure(next, stream)[0] == StatusCode.INTERNAL


@pytest.mark.parametrize("token", [0, 299], ids=["on rank 0", "on rank 1"])
def test_one_logit_overflows(token, tmp_path):
    def overflow(weights):
        ignore_context(weights)
        weights["lm_head.weight"][token] = 1e38

    with Group(write_checkpoint(tmp_path, edit=overflow), tp=2) as group:
        for fields in TAILS:
            assert_fails(group.client, request([1, 2], **fields))
        group.client.assert_all_pages_return()


@pytest.mark.parametrize("fields", TAILS, ids=str)
def test_every_token_is_banned(fields, client):
    everything = dict.fromkeys(range(300), -np.inf)
    code, details = failure(client.generate, [1, 2], logit_bias=everything, **fields)
    assert code == StatusCode.INTERNAL and "logit_bias" in details
