"""Text in and out, and the ways in which a completion ends, on a model that recites."""

import pytest

from tests.support.checkpoint import BOS, EOS, WORD_IDS, make_tokenizer, recite, write_checkpoint
from tests.support.client import END_OF_SEQUENCE, LENGTH, STOP
from tests.support.program import Group

ID_WITHOUT_TOKEN = 299
# After ">" the model says TEXT, then EOS, and then "xyz" over and over.
TEXT = "a€the 😀ing_END!."
SCRIPT = [
    *"a€".encode(),
    WORD_IDS["the"],
    *" 😀".encode(),
    ID_WITHOUT_TOKEN,
    WORD_IDS["ing"],
    *b"_",
    WORD_IDS["EN"],
    WORD_IDS["D!"],
    *b".",
]
RECITE = recite([ord(">"), *SCRIPT, EOS, *b"xyzx"], [*b"<b\0c", 0xFF, *b"d", 0xC3, EOS])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Group(write_checkpoint(tmp_path_factory.mktemp("reciter"), edit=RECITE), tp=2) as group:
        yield group.client
        group.client.assert_all_pages_return()


def say(client, prompt=">", **fields):
    completion = client.generate(prompt, temperature=0, **fields)
    return completion.text, completion.ids, completion.finish_reason


def through(token):
    return SCRIPT[: SCRIPT.index(token) + 1]


def test_ends_with_eos_which_has_no_text(client):
    assert say(client) == (TEXT, [*SCRIPT, EOS], END_OF_SEQUENCE)


def test_ends_at_max_tokens(client):
    assert say(client, max_tokens=5) == ("a€the", SCRIPT[:5], LENGTH)


def test_ignore_eos_runs_to_the_end_of_the_context(client):
    text, ids, reason = say(client, ignore_eos=True)
    assert (len(ids), reason) == (1024 - 2, LENGTH)
    assert text.startswith(TEXT + "xyzxyz")


def test_a_stop_token_holds_even_with_ignore_eos(client):
    stop = WORD_IDS["the"]
    assert say(client, stop_token_ids=[9, stop], ignore_eos=True) == ("a€", through(stop), STOP)


@pytest.mark.parametrize(
    ("stops", "text", "last_token"),
    [
        (["a"], "", ord("a")),
        (["€"], "a", "€".encode()[-1]),
        (["h"], "a€t", WORD_IDS["the"]),
        (["e 😀i"], "a€th", WORD_IDS["ing"]),
        (["ND"], "a€the 😀ing_E", WORD_IDS["D!"]),
        (["END", "g_", "never"], "a€the 😀in", ord("_")),
        (["the 😀ing?", "😀"], "a€the ", "😀".encode()[-1]),
    ],
)
def test_no_part_of_a_stop_string_leaks(stops, text, last_token, client):
    assert say(client, stop=stops, ignore_eos=True) == (text, through(last_token), STOP)


def test_what_was_held_back_for_a_stop_string_comes_out(client):
    assert say(client, stop=["the 😁", "END!.?"]) == (TEXT, [*SCRIPT, EOS], END_OF_SEQUENCE)
    assert say(client, stop=["then"], max_tokens=5) == ("a€the", SCRIPT[:5], LENGTH)


def test_the_prompt_is_no_part_of_a_stop_string(client):
    assert say(client, stop=[">a", ">"])[0] == TEXT


@pytest.mark.parametrize("stop", [EOS, ord("a")])
def test_min_tokens_bans_stop_tokens_for_just_so_long(stop, client):
    fields = {"logit_bias": {stop: 100}, "stop_token_ids": [ord("a")]}
    assert say(client, "x", **fields)[1] == [stop]
    assert say(client, "x", **fields, min_tokens=4)[1] == [*b"yzxy", stop]


def test_min_tokens_outlasts_a_stop_string(client):
    assert say(client, "x", stop=["z"], min_tokens=4) == ("yzxy", [*b"yzxyz"], STOP)


def test_bytes_that_are_no_character_are_replaced(client):
    assert say(client, "<")[0] == "b\0c\ufffdd\ufffd"
    assert say(client, max_tokens=3)[0] == "a\ufffd"


def test_a_character_that_the_prompt_begins_is_completed(client):
    assert say(client, SCRIPT[:2])[0] == TEXT[1:]


def test_scoring_a_prompt_that_ends_inside_a_character_yields_no_text(client):
    assert say(client, SCRIPT[:2], score_only=True) == ("", [], LENGTH)


@pytest.mark.parametrize(("prompt", "count"), [(">", 2), ("<s>>", 2), ("a\0>", 4), ([62], 1)])
def test_text_gets_one_bos_and_tokens_get_none(prompt, count, client):
    completion = client.generate(prompt, temperature=0)
    assert (completion.usage.prompt_tokens, completion.text) == (count, TEXT)


@pytest.mark.parametrize("text", ["", "the thing", " é€😀\0\r\n", "<s>a</s>"])
def test_tokenize_and_detokenize(text, client):
    ids = make_tokenizer().encode(text, add_special_tokens=False).ids
    assert client.tokenize(text) == ids
    assert client.detokenize(ids) == text
    assert client.tokenize(text, add_special_tokens=True) == (ids if BOS in ids else [BOS, *ids])


def test_eos_ids_of_both_configs_end_a_sequence(tmp_path):
    edit = recite([*b"ab", 0], b"cde", b"fgh")
    generation_config = {"eos_token_id": [ord("e"), ord("h")]}
    write_checkpoint(tmp_path, edit=edit, eos_token_id=0, generation_config=generation_config)
    with Group(tmp_path) as group:
        assert say(group.client, "a") == ("b", [ord("b"), 0], END_OF_SEQUENCE)
        assert say(group.client, "c") == ("d", [*b"de"], END_OF_SEQUENCE)
        assert say(group.client, "f") == ("g", [*b"gh"], END_OF_SEQUENCE)
