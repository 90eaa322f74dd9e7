"""Chi-square tests of the sampler, on a model whose logits do not depend on the context."""

import numpy as np
from scipy.stats import chisquare

from tests.support.checkpoint import ignore_context, write_checkpoint
from tests.support.client import request
from tests.support.reference import Reference, distribution

SEEDS, TOKENS_PER_SEED = 24, 250
LEAST_EXPECTED_COUNT = 10
LEAST_P_VALUE = 1e-4

# The first batch needs only each rank's best candidate; the second gathers the logits.
BATCHES = [
    [{"temperature": 1}, {"temperature": 0.6}],
    [
        {"temperature": 1.5},
        {"temperature": 1, "top_k": 12},
        {"temperature": 1, "top_p": 0.7},
        {"temperature": 1, "min_p": 0.1},
        {"temperature": 1.4, "top_k": 40, "top_p": 0.9, "min_p": 0.08},
    ],
]


def write_model(folder, **changes):
    return write_checkpoint(folder, edit=ignore_context, num_hidden_layers=1, **changes)


def p_value(counts, probabilities):
    """Rare tokens are pooled with the least likely of the others."""
    expected = probabilities * counts.sum()
    common = np.flatnonzero(expected >= LEAST_EXPECTED_COUNT)
    bins = np.full(len(counts), expected[common].argmin())
    bins[common] = np.arange(len(common))
    return chisquare(np.bincount(bins, counts), np.bincount(bins, expected)).pvalue


def check_frequencies(client, folder):
    """Returns the p-value of each kind of sampling."""
    logits, p_values = Reference(folder).logits([0])[0], []
    for batch in BATCHES:
        requests = [
            request([0], max_tokens=TOKENS_PER_SEED, ignore_eos=True, seed=seed, **sampling)
            for seed, sampling in enumerate(batch * SEEDS)
        ]
        completions = client.run_together(requests)
        for i, sampling in enumerate(batch):
            ids = [token for each in completions[i :: len(batch)] for token in each.ids]
            counts = np.bincount(ids, minlength=len(logits))
            exact = distribution(logits, **sampling)
            assert not counts[exact == 0].any(), f"{sampling} drew a token that it excludes"
            assert counts[exact * len(ids) > 2 * LEAST_EXPECTED_COUNT].all(), sampling
            p_values.append(p_value(counts, exact))
            assert p_values[-1] > LEAST_P_VALUE, sampling
            # There are enough samples to tell a temperature that is a third off.
            skewed = exact**1.5 / (exact**1.5).sum()
            assert p_value(counts, skewed) < LEAST_P_VALUE, sampling
    return p_values
