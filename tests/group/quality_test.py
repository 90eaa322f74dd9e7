"""`lockstep bench quality` gives the figures that follow from the model's own distributions."""

import json

import numpy as np
import pytest

from tests.support.checkpoint import make_tokenizer
from tests.support.client import request
from tests.support.program import Group, error_line, lockstep

TEXT = "the thing, é€😀 and\r\nthe END! " * 12
LOSSY = ["--quantization", "int4", "--device", "cpu"]


def run(model, folder, *options, text=TEXT):
    (folder / "a text").write_bytes(text if isinstance(text, bytes) else text.encode())
    return lockstep("bench", "quality", "--model", model, "--text", folder / "a text", *options)


def quality(*arguments, **keywords):
    result = run(*arguments, "--json", **keywords)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def perplexity(reference, ids, window):
    windows = [ids[first : first + window] for first in range(0, len(ids) - 1, window - 1)]
    return np.exp(-np.concatenate([reference.score(each) for each in windows]).mean())


@pytest.mark.parametrize(("tp", "window", "mark"), [(1, 1024, ""), (3, 50, "\ufeff")])
def test_every_token_but_the_first_is_scored_once(tp, window, mark, model, reference, tmp_path):
    ids = make_tokenizer().encode(TEXT).ids
    assert quality(model, tmp_path, "--tp", tp, "--max-context", window, text=mark + TEXT) == {
        "tokens": len(ids) - 1,
        "window": window,
        "perplexity": pytest.approx(perplexity(reference, ids, window), rel=1e-4),
    }


def served_distributions(client, ids, vocabulary):
    """What follows each prefix of `ids`, from a request for every token that could."""
    prompts = [[*ids[:end], last] for end in range(1, len(ids)) for last in range(vocabulary)]
    answers = client.run_together([request(each, score_only=True) for each in prompts])
    return np.reshape([each.prompt_logprobs[-1].logprob for each in answers], (-1, vocabulary))


def test_kl_is_over_the_whole_vocabulary(model, reference, tmp_path):
    ids = make_tokenizer().encode("a€").ids
    exact = reference.logprobs(ids)[:-1]
    with Group(model, quantization="int4", device="cpu") as group:
        lossy = served_distributions(group.client, ids, exact.shape[1])
    kl = (np.exp(exact) * (exact - lossy)).sum(axis=1).mean()
    assert kl > 1e-3
    for tp in (1, 3):
        assert quality(model, tmp_path, *LOSSY, "--tp", tp, text="a€")["kl"] == pytest.approx(
            kl, rel=2e-3
        )


def test_agreement_and_perplexities_cover_more_than_the_memory_for_kl(model, reference, tmp_path):
    text, window = 5 * TEXT, 1024
    ids = make_tokenizer().encode(text).ids
    windows = [ids[first : first + window] for first in range(0, len(ids) - 1, window - 1)]
    with Group(model, quantization="int4", device="cpu") as group:
        answers = [group.client.generate(each, score_only=True, top_logprobs=1) for each in windows]
    scores = [score for answer in answers for score in answer.prompt_logprobs]
    exact = np.concatenate([reference.logprobs(each)[:-1] for each in windows])
    agreement = np.mean(exact.argmax(axis=1) == [score.top[0].id for score in scores])
    assert 0 < agreement < 1 and exact.size * 4 > 2**20

    figures = quality(model, tmp_path, *LOSSY, "--tp", 2, "--kl-memory", 1, text=text)
    assert 2**19 < figures["kl_tokens"] * exact.shape[1] * 4 <= 2**20
    assert figures["top1_agreement"] == pytest.approx(agreement, abs=2 / len(ids))
    lossy_perplexity = np.exp(-np.mean([score.logprob for score in scores]))
    assert figures["perplexity"] == pytest.approx(lossy_perplexity, rel=1e-4)
    assert figures["exact_perplexity"] == pytest.approx(
        perplexity(reference, ids, window), rel=1e-4
    )


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", [], "no token to score"),
        ("", LOSSY, "no token to score"),
        ("é".encode("utf-16"), [], "not UTF-8 at byte 0"),
        ("a", ["--text", "no such file"], "no such file: No such file"),
    ],
)
def test_a_text_that_cannot_be_scored_is_refused(text, options, words, model, tmp_path):
    assert words in error_line(run(model, tmp_path, "--log-level", "error", *options, text=text), 2)
