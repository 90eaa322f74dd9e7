"""The fields of Sampling."""

import pytest

from tests.support import frequencies
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import request, values
from tests.support.program import Group
from tests.support.reference import adjust

PROMPT = random_prompt(20)


def sample(client, **sampling):
    return client.generate(PROMPT, max_tokens=40, ignore_eos=True, **sampling).ids


def test_frequencies_match_the_exact_distribution(tmp_path):
    model = frequencies.write_model(tmp_path, intermediate_size=8, hidden_size=16)
    with Group(model, tp=2, max_batch=128) as group:
        frequencies.check_frequencies(group.client, model)


@pytest.mark.parametrize("filters", [{}, {"top_k": 5}], ids=["candidates", "all logits"])
@pytest.mark.parametrize(
    "changes",
    [
        {"repetition_penalty": 1.8},
        {"repetition_penalty": 0.6},
        {"frequency_penalty": 0.9},
        {"frequency_penalty": -0.5},
        {"presence_penalty": 2},
        {"logit_bias": {3: 4, 299: 5, 150: -2}},
        {"logit_bias": {3: 9}, "repetition_penalty": 1.5, "frequency_penalty": 0.3},
        {"logit_bias": {3: 9}, "presence_penalty": 3, "frequency_penalty": 0.3},
    ],
    ids=str,
)
def test_bias_and_penalties(changes, filters, client, reference):
    fields = {"max_tokens": 60, "ignore_eos": True, "temperature": 0, "logprobs": True}
    completion = client.generate(PROMPT, **fields, **changes, **filters)
    ids = completion.ids
    logits = reference.logits(PROMPT + ids[:-1])[len(PROMPT) - 1 :]
    assert ids == [adjust(row, PROMPT, ids[:i], **changes).argmax() for i, row in enumerate(logits)]
    assert ids != logits.argmax(axis=-1).tolist()
    unpenalised = reference.score(PROMPT + ids)[-len(ids) :]
    assert values(completion.logprobs) == pytest.approx(unpenalised, abs=2e-4)


def test_a_bias_of_minus_infinity_bans(client):
    banned = dict.fromkeys(set(range(300)) - {5, 280}, float("-inf"))
    assert set(sample(client, logit_bias=banned, temperature=100, seed=1)) == {5, 280}


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 1e-6},
        {"temperature": 1e-40},
        {"temperature": 1e-6, "top_p": 0.9},
        {"top_k": 1},
        {"top_p": 0},
        {"min_p": 1},
    ],
    ids=str,
)
def test_extremes_are_greedy(sampling, client):
    assert sample(client, **sampling, seed=1) == sample(client, temperature=0)


@pytest.mark.parametrize(
    "sampling",
    [
        {"top_k": 300},
        {"top_k": 2**32 - 1},
        {"top_k": 0, "top_p": 1, "min_p": 0},
        {"top_logprobs": 1},
    ],
    ids=str,
)
def test_what_excludes_nothing_changes_nothing(sampling, client):
    assert sample(client, **sampling, seed=5) == sample(client, temperature=1, seed=5)


def test_seeds_differ_and_default_to_a_fresh_one(client):
    seeds = [{"seed": 0}, {"seed": 1}, {"seed": 2**32}, {"seed": 2**64 - 1}, {}, {}]
    assert len({tuple(sample(client, **seed)) for seed in seeds}) == len(seeds)
    assert sample(client, seed=0) == sample(client, seed=0)


@pytest.mark.parametrize("tp", [1, 3])
def test_a_seed_gives_the_same_tokens_in_any_batch_on_any_ranks(tp, client, model):
    requests = [
        request(PROMPT, max_tokens=40, ignore_eos=True, seed=7, **sampling)
        for sampling in ({}, {"temperature": 0}, {"top_p": 0.8}, {"top_k": 9, "min_p": 0.1})
    ]
    with Group(model, tp=tp) as other:
        together = other.client.run_together(requests)
    assert [each.ids for each in together] == [client.run(each).ids for each in requests]


def test_unset_fields_take_the_checkpoints_defaults(client, tmp_path):
    defaults = {"temperature": 1.6, "top_k": 12, "top_p": 0.8, "repetition_penalty": 1.4}
    defaults["min_p"] = 0.3
    neutral = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1, "min_p": 0}
    model = write_checkpoint(tmp_path, generation_config={"do_sample": True, **defaults})
    with Group(model) as group:
        assert sample(group.client, seed=3) == sample(client, seed=3, **defaults)
        for name in defaults:
            others = {other: value for other, value in neutral.items() if other != name}
            expected = sample(client, seed=3, **{name: defaults[name]})
            assert sample(group.client, seed=3, **others) == expected != sample(client, seed=3)


def test_a_checkpoint_that_does_not_sample_is_greedy(client, tmp_path):
    with Group(write_checkpoint(tmp_path, generation_config={"do_sample": False})) as group:
        assert sample(group.client) == sample(client, temperature=0)
