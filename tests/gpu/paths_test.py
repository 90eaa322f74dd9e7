"""Each path between GPUs gives the right text on 2, 4 and 8 ranks, from graphs and without.

NCCL is of a version that lets ranks on one card use its GPU transport.
"""

import numpy as np
import pytest

from tests.support import stories
from tests.support.checkpoint import random_prompt
from tests.support.client import values
from tests.support.nccl import MENDED, RACING, symmetric_sums, with_nccl, with_tuning_log
from tests.support.program import lockstep, public_data
from tests.support.reference import root_mean_square
from tests.support.shapes import SHAPES, write_config

PROMPT, TOKEN_COUNT = random_prompt(40), 64
LIMITS = {"max_batch": 1, "kv_tokens": 1024, "max_context": 256, "prefill_tokens": 256}
# One rank's decode differs from its own prefill by rounding alone. A wrong sum gives about 1.
MAX_ROUNDING_ERROR, MAX_ERROR_RATIO = 0.1, 2.5
TOKEN_SUM_BYTES = 2 * SHAPES["1B"]["hidden_size"]

# The option that leads to each, and the words for it in the log.
PATHS = {
    "P2P": ("nccl", "sums through NCCL,"),
    "peer": ("auto", "sums through peer memory up to"),
    "symmetric": ("nccl", "sums through NCCL in a symmetric window,"),
}


@pytest.fixture(scope="module")
def random_1b(gpu, tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("1B"), SHAPES["1B"])


def sample(group):
    options = {"temperature": 1, "seed": 1, "ignore_eos": True, "logprobs": True}
    return group.client.generate(PROMPT, max_tokens=TOKEN_COUNT, **options)


@pytest.fixture(scope="module")
def check_1b(random_1b, start_group):
    """Has one rank score a completion's tokens. Returns the figures, as text."""

    def error_of(completion):
        scored = alone.client.generate(PROMPT + completion.ids, max_tokens=0, prompt_logprobs=True)
        expected = values(scored.prompt_logprobs)[len(PROMPT) - 1 :]
        assert len(expected) == TOKEN_COUNT
        return root_mean_square(np.subtract(values(completion.logprobs), expected))

    def check(completion):
        error = error_of(completion)
        assert error < MAX_ERROR_RATIO * rounding and rounding < MAX_ROUNDING_ERROR
        return f"rms logprob error {error:.4f}, where one rank's own is {rounding:.4f}"

    with start_group(random_1b, 1, random_weights=True, **LIMITS) as alone:
        rounding = error_of(sample(alone))
        yield check


@pytest.fixture
def run_on_path(gpu, start_group):
    def run(path, model, tp, task, **options):
        """What the task gives, from graphs and then without."""
        choice, words = PATHS[path]
        environment = with_nccl(MENDED, symmetric=path == "symmetric")
        environment["NCCL_WIN_ENABLE"] = "0" if path == "P2P" else None
        for mode in ({}, {"no_graph": True}):
            with start_group(model, tp, environment, allreduce=choice, **mode, **options) as group:
                result, log = task(group), group.log()
            assert words in log and log.count("transport: P2P/") == tp, log
            yield result

    return run


@pytest.mark.parametrize("tp", [2, 4, 8])
@pytest.mark.parametrize("path", PATHS)
def test_the_story(path, tp, run_on_path, report):
    model = public_data("stories260K")
    ids, eager_ids = run_on_path(path, model, tp, stories.tell_story, **LIMITS)
    report(f"{path}, --tp {tp}: {stories.check_story(ids)}")
    assert eager_ids == ids


@pytest.mark.parametrize("tp", [2, 4, 8])
@pytest.mark.parametrize("path", PATHS)
def test_the_random_1b(path, tp, run_on_path, random_1b, check_1b, report):
    replayed, eager = run_on_path(path, random_1b, tp, sample, random_weights=True, **LIMITS)
    report(f"{path}, --tp {tp}: {check_1b(replayed)}")
    assert (eager.ids, eager.logprobs) == (replayed.ids, replayed.logprobs)


def test_the_racing_nccl_diverges_if_nothing_stops_it(random_1b, mps_environment, report):
    options = ["--model", random_1b, "--random-weights", "--tp", 2, "--share-gpu", "--max-batch", 1]
    options += ["--allreduce", "nccl", "--kv-tokens", 1024, "--prompt-ids", "1,2,3"]
    environment = with_nccl(RACING, symmetric=True) | {"LOCKSTEP_FAULT": "unchecked:window"}
    result = lockstep("generate", *options, environment=mps_environment | environment)
    report(result.stderr)
    assert result.returncode == 1 and "rank 1" in result.stderr and "has diverged" in result.stderr


@pytest.mark.parametrize(
    ("version", "fault", "words"),
    [
        (RACING, None, "sums through NCCL,"),
        (RACING, "allowed:window", "sums through NCCL in a symmetric window have failed"),
        (MENDED, None, "sums through NCCL in a symmetric window,"),
    ],
    ids=["ruled out", "caught by its proof", "mended"],
)
def test_symmetric_kernels_serve_only_where_they_wait(
    version, fault, words, random_1b, check_1b, start_group, report, tmp_path
):
    environment = with_nccl(version, symmetric=True) | with_tuning_log(tmp_path)
    options = {"allreduce": "nccl", "random_weights": True, **LIMITS}
    with start_group(random_1b, 2, environment | {"LOCKSTEP_FAULT": fault}, **options) as group:
        completion, log = sample(group), group.log()
    sizes = symmetric_sums(tmp_path)
    report(f"{version}: {check_1b(completion)}; symmetric {sorted(sizes)}\n{log}")
    assert words in log
    assert (len(PROMPT) * TOKEN_SUM_BYTES in sizes) == (version == MENDED)
    assert TOKEN_SUM_BYTES in sizes or version == RACING
