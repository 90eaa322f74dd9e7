"""A trained model gives its published tokens on any number of ranks."""

import json

import pytest

from tests.support.client import LENGTH, STOP
from tests.support.program import Group, public_data


@pytest.mark.parametrize("tp", [1, 2, 3, 4, 8])
def test_published_tokens(tp):
    model = public_data("stories260K")
    expected = json.loads((model / "expected.json").read_text())
    with Group(model, tp=tp, max_batch=4) as group:
        completion = group.client.generate(expected["prompt_ids"], max_tokens=200, temperature=0)
    assert completion.ids == expected["greedy_ids"]
    assert completion.text == expected["text"]
    assert completion.finish_reason == LENGTH


def test_text_reads_on_from_a_prompt_across_a_space():
    model = public_data("stories260K")
    with Group(model) as group:
        completion = group.client.generate("Once upon a", max_tokens=12, temperature=0)
    assert completion.text.startswith(" time, there was a little girl")


def test_a_stop_string_of_byte_tokens_ends_on_its_own_token():
    with Group(public_data("stories260K")) as group:
        completion = group.client.generate("Once upon a time", temperature=0, stop=["\n"])
        assert group.client.detokenize(completion.ids).endswith(" too high.\n")
    assert completion.text.endswith(" too high.")
    assert completion.finish_reason == STOP
