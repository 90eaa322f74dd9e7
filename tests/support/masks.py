"""A batch of constrained and free requests, on both tails of the sampler."""

import re

from tests.support.checkpoint import random_prompt
from tests.support.client import END_OF_SEQUENCE, request

PATTERN = r"([a-f]{3}[0-9]{2},){5}END"


def mixed_requests():
    """Every third is free. The prompts take several chunks."""
    return [
        request(
            [*random_prompt(40, seed), ord(":")],
            max_tokens=40,
            temperature=1,
            seed=seed,
            top_k=5 if seed == 2 else 0,
            **({"structured_outputs": {"regex": PATTERN}} if seed % 3 else {"ignore_eos": True}),
        )
        for seed in range(8)
    ]


def check_answers(completions):
    for seed, completion in enumerate(completions):
        obeys = completion.finish_reason == END_OF_SEQUENCE
        assert (obeys and re.fullmatch(PATTERN, completion.text) is not None) == (seed % 3 > 0)
