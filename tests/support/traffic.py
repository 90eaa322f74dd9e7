"""A crowd of unlike requests, for the tests that batching changes nobody's answer."""

from dataclasses import dataclass

import numpy as np

from tests.support.checkpoint import random_prompt
from tests.support.client import finish, request

CROWD_SIZE = 64
# Holds the longest request twice over, and a twentieth of the crowd.
TIGHT_KV_TOKENS = 512
ROOMY_KV_TOKENS = 32768
ATTEMPTS = 5

SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1},
    {"temperature": 0, "repetition_penalty": 1.3, "frequency_penalty": 0.4},
    {"temperature": 0.8, "top_k": 20, "top_p": 0.9},
    {"temperature": 0, "top_logprobs": 3},
    {"temperature": 1.2, "min_p": 0.05, "presence_penalty": 0.7, "logit_bias": {7: 3}},
    {"temperature": 0, "prompt_logprobs": True},
]


def crowd():
    """Every other prompt starts with one of three prefixes."""
    random = np.random.default_rng(1)
    prefixes = [random_prompt(length) for length in (32, 50, 70)]
    return [
        request(
            (prefixes[i % 3] if i % 2 else []) + random_prompt(int(random.integers(1, 40)), seed=i),
            max_tokens=int(random.integers(60, 120)),
            ignore_eos=True,
            logprobs=True,
            seed=i,
            **SAMPLINGS[i % len(SAMPLINGS)],
        )
        for i in range(CROWD_SIZE)
    ]


@dataclass
class Rush:
    completions: list
    most_running: int = 0
    preemptions_seen: int = 0

    def prefix_hits(self):
        return sum(each.usage.cached_tokens > 0 for each in self.completions)


def _rush_once(client, requests):
    result, before = Rush([]), client.status()
    streams = [client.start(each) for each in requests]
    while (now := client.status()).running_requests + now.waiting_requests:
        result.most_running = max(result.most_running, now.running_requests)
    result.completions = [finish(stream) for stream in streams]
    client.assert_all_pages_return()
    result.preemptions_seen = client.status().preemptions - before.preemptions
    return result


def rush(client, requests, until):
    """Sends all requests at once. Their overlap depends on timing, so `until` gets a few tries."""
    for _ in range(ATTEMPTS):
        result = _rush_once(client, requests)
        if until(result):
            return result
    raise AssertionError(
        f"saw {result.most_running} running at most, and {result.preemptions_seen} preemptions"
    )
