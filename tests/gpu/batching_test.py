"""Batching, preemption and prefix reuse stay within bf16 error, and the sampler is unbiased."""

import numpy as np
import pytest

from tests.support import frequencies, traffic
from tests.support.checkpoint import write_checkpoint
from tests.support.client import values
from tests.support.reference import Reference, adjust, root_mean_square
from tests.support.tensors import round_to_bf16

SHAPE = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "torch_dtype": "bfloat16"}
# Rounding turns a near tie about once in 50 tokens; other noise would turn most tokens.
MAX_DEPARTURES_PER_TOKEN = 0.08


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), vocab_size=1001, **SHAPE)


def greedy_shortfalls(logits, message, ids):
    prompt, sampling = list(message.tokens.ids), message.sampling
    penalties = {
        "repetition_penalty": sampling.repetition_penalty or 1,
        "frequency_penalty": sampling.frequency_penalty,
    }
    for i, token in enumerate(ids):
        adjusted = adjust(logits[len(prompt) - 1 + i], prompt, ids[:i], **penalties)
        yield adjusted.max() - adjusted[token]


def compare_with_reference(model, requests, completions):
    """Our logprobs' errors, those of a bf16 pass in numpy, and the greedy tokens' shortfalls."""
    exact, rounded = Reference(model, np.float32), Reference(model, np.float32, round_to_bf16)
    ours, yardstick, shortfalls = [], [], []
    for message, completion in zip(requests, completions, strict=True):
        assert len(completion.logprobs) == message.max_tokens
        ids = [*message.tokens.ids, *completion.ids]
        logprobs = values(completion.prompt_logprobs + completion.logprobs)
        expected = exact.score(ids)[-len(logprobs) :]
        ours.extend(logprobs - expected)
        yardstick.extend(rounded.score(ids)[-len(logprobs) :] - expected)
        if message.sampling.temperature == 0:
            shortfalls.extend(greedy_shortfalls(exact.logits(ids), message, completion.ids))
    return np.abs(ours), np.abs(yardstick), np.array(shortfalls)


def departures_per_token(completions, alone):
    """How often a request that has so far had the tokens it gets alone takes another."""
    departures = compared = 0
    for one, other in zip(completions, alone, strict=True):
        differing = np.flatnonzero(np.array(one.ids) != other.ids)
        departures += differing.size > 0
        compared += differing[0] + 1 if differing.size else len(one.ids)
    return departures / compared


@pytest.mark.parametrize("tp", [1, 2])
def test_a_crowd_agrees_within_bf16_error(tp, model, start_group, report):
    requests, limits = traffic.crowd(), {"max_batch": traffic.CROWD_SIZE, "max_context": 256}
    with start_group(model, tp, kv_tokens=traffic.ROOMY_KV_TOKENS, **limits) as group:
        roomy = traffic.rush(group.client, requests, lambda rush: rush.most_running > 16)
    with start_group(model, tp, kv_tokens=traffic.TIGHT_KV_TOKENS, **limits) as group:
        tight = traffic.rush(group.client, requests, lambda rush: rush.preemptions_seen)
        alone = [group.client.run(each) for each in requests]

    for name, rush in {"roomy": roomy, "tight": tight}.items():
        ours, yardstick, shortfalls = compare_with_reference(model, requests, rush.completions)
        departures = departures_per_token(rush.completions, alone)
        report(
            f"--tp {tp}, {name} cache: {rush.most_running} at once, {rush.preemptions_seen}"
            f" preemptions seen, {rush.prefix_hits()} prefix hits; logprob error rms"
            f" {root_mean_square(ours):.4f} max {ours.max():.3f} (numpy in bf16:"
            f" {root_mean_square(yardstick):.4f}, {yardstick.max():.3f}); greedy shortfall"
            f" {shortfalls.max():.3f}; {departures:.2%} of tokens depart from the run alone"
        )
        assert rush.prefix_hits() > 0
        assert root_mean_square(ours) <= 2 * root_mean_square(yardstick)
        assert ours.max() <= 3 * yardstick.max()
        assert shortfalls.max() <= 3 * yardstick.max()
        assert departures <= MAX_DEPARTURES_PER_TOKEN


@pytest.mark.parametrize("tp", [1, 2])
def test_frequencies_match_the_exact_distribution(tp, start_group, report, tmp_path):
    model = frequencies.write_model(tmp_path, vocab_size=5003, **SHAPE)
    with start_group(model, tp, max_batch=32, kv_tokens=traffic.ROOMY_KV_TOKENS) as group:
        p_values = frequencies.check_frequencies(group.client, model)
    report(f"--tp {tp}: chi-square p-values " + " ".join(f"{p:.3f}" for p in p_values))
