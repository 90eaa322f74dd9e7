"""Two checkpoints of one training run, and questions whose answers tell them apart."""

from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import request, values

# They share their first pages, so a prefix that outlived its weights would show.
PROMPTS = [random_prompt(40) + random_prompt(3, seed) for seed in range(4)]
QUESTIONS = [
    request(prompt, max_tokens=32, temperature=0, ignore_eos=True, logprobs=True)
    for prompt in PROMPTS
]


def train(weights):
    """An edit that moves every tensor."""
    for array in weights.values():
        array += 0.5 * array[::-1].copy()


def write_run(root, **changes):
    return (
        write_checkpoint(root / "first", **changes),
        write_checkpoint(root / "second", train, file_count=3, **changes),
    )


def answer(client, question=QUESTIONS[0]):
    completion = client.run(question)
    return completion.ids, values(completion.logprobs)


def answers(client):
    return [answer(client, question) for question in QUESTIONS]
