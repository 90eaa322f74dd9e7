"""/v1/completions gives what the gRPC API gives, in OpenAI's form."""

import pytest

from tests.support.checkpoint import BOS, random_prompt
from tests.support.client import values
from tests.support.web import COMPLETIONS, call, http_group, post, refusal, stream

PROMPT = "the thing"
GREEDY = {"prompt": PROMPT, "temperature": 0, "ignore_eos": True}
# The output is then ASCII, so that each token is its own text.
LETTERS = {"logit_bias": {str(id): 30 for id in b"abcdefgh"}}


@pytest.fixture(scope="module")
def group(model):
    with http_group(model, max_batch=8, max_queue=8, served_model_name='a/"b"') as shared:
        yield shared
        shared.client.assert_all_pages_return()


def complete(group, **fields):
    return post(group, COMPLETIONS, **fields)["choices"]


def joined(chunks):
    """The choices of a stream, as a whole reply has them."""

    def add(old, new):
        if isinstance(old, dict):
            return {key: add(old.get(key), new.get(key)) for key in old | new}
        return new if old is None else old + new if isinstance(new, (str, list)) else old

    choices = {}
    for choice in (each for chunk in chunks for each in chunk["choices"]):
        old = choices.get(choice["index"])
        assert not old or old["finish_reason"] is None
        choices[choice["index"]] = add(old, choice)
    return [choices[index] for index in range(len(choices))]


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0, "repetition_penalty": 1.5},
        {"temperature": 0, "frequency_penalty": 2, "presence_penalty": -1},
        {"temperature": 0.8, "seed": 2**53 + 1, "top_k": 5},
        {"temperature": 1.5, "seed": 2**64 - 1, "top_p": 0.7},
        {"temperature": 1, "seed": 2**63, "min_p": 0.3},
    ],
    ids=str,
)
def test_it_samples_as_grpc_does(sampling, group):
    expected = group.client.generate(PROMPT, max_tokens=16, ignore_eos=True, **sampling)
    reply = post(group, COMPLETIONS, **GREEDY | sampling, return_token_ids=True)
    [choice] = reply["choices"]
    assert (choice["token_ids"], choice["text"]) == (expected.ids, expected.text)
    assert choice["prompt_token_ids"] == group.client.tokenize(PROMPT, add_special_tokens=True)
    assert (choice["finish_reason"], reply["object"]) == ("length", "text_completion")
    count = expected.usage.prompt_tokens
    assert reply["usage"].items() >= {"prompt_tokens": count, "total_tokens": count + 16}.items()


def test_without_a_seed_each_text_is_new(group):
    seeds = [None, None, -1, -1]
    texts = {complete(group, **GREEDY | {"temperature": 9}, seed=s)[0]["text"] for s in seeds}
    assert len(texts) == len(seeds)


def test_choices_are_numbered_by_prompt_and_a_stream_has_the_same(group):
    prompts = ["one", random_prompt(40), "three"]
    fields = {"n": 2, "seed": 5, "max_tokens": 6, "ignore_eos": True, "return_token_ids": True}
    whole = post(group, COMPLETIONS, prompt=prompts, **fields)
    assert [choice["token_ids"] for choice in whole["choices"]] == [
        group.client.generate(prompt, seed=seed, max_tokens=6, ignore_eos=True).ids
        for prompt in prompts
        for seed in (5, 6)
    ]
    usage = {"include_usage": True}
    *chunks, last = stream(group, COMPLETIONS, prompt=prompts, stream_options=usage, **fields)
    assert joined(chunks) == whole["choices"]
    assert {chunk["usage"] for chunk in chunks} == {None} and last["choices"] == []
    assert (last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == (4 + 40 + 5, 36)
    assert last["usage"]["prompt_tokens_details"] == {"cached_tokens": 32}


def test_running_usage_counts_the_tokens_so_far(group):
    options = {"include_usage": True, "continuous_usage_stats": True}
    total = 0
    for chunk in stream(
        group, COMPLETIONS, **GREEDY, stream_options=options, return_token_ids=True
    ):
        total += sum(len(choice["token_ids"]) for choice in chunk["choices"])
        assert chunk["usage"]["completion_tokens"] == total
    assert total == 16


def test_only_equal_salts_share_a_prefix(group):
    def cached(salt):
        usage = post(group, COMPLETIONS, prompt=random_prompt(33), cache_salt=salt)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(salt) for salt in "aba"] == [0, 0, 32]


@pytest.mark.parametrize("streams", [False, True])
def test_an_echo_has_the_prompts_scores_and_each_tokens_place(streams, group):
    prompt = "é the thing"
    fields = GREEDY | LETTERS | {"prompt": prompt, "echo": True, "logprobs": 2, "max_tokens": 4}
    [choice] = (
        joined(stream(group, COMPLETIONS, **fields)) if streams else complete(group, **fields)
    )
    scores = group.client.generate(prompt, max_tokens=1, prompt_logprobs=True).prompt_logprobs
    found = choice["logprobs"]
    assert choice["text"] == prompt + "".join(found["tokens"][-4:])
    assert found["tokens"][:5] == ["<s>", r"bytes:\xc3", r"bytes:\xa9", " ", "the"]
    assert found["text_offset"] == [0, 0, 1, 1, 2, 5, 6, 8, 11, 12, 13, 14]
    assert found["token_logprobs"][:-4] == pytest.approx([None, *values(scores)], abs=1e-4)
    assert found["top_logprobs"][0] is None
    columns = (found[name][1:] for name in ("tokens", "token_logprobs", "top_logprobs"))
    for token, logprob, top in zip(*columns, strict=True):
        assert top[token] == logprob and len(top) in (2, 3)


def test_a_prompt_can_be_scored_alone(group):
    ids = [BOS, *b"ab"]
    fields = {"max_tokens": 0, "echo": True, "logprobs": 0, "return_tokens_as_token_ids": True}
    [choice] = complete(group, prompt=ids, prompt_logprobs=1, **fields)
    assert (choice["text"], choice["finish_reason"]) == ("<s>ab", "length")
    assert choice["logprobs"]["tokens"] == [f"token_id:{id}" for id in ids]
    first, *scores = choice["prompt_logprobs"]
    own = [score[str(id)]["logprob"] for score, id in zip(scores, ids[1:], strict=True)]
    assert [first, *own] == choice["logprobs"]["token_logprobs"]
    assert all(next(iter(score.values()))["rank"] == 1 for score in scores)
    assert complete(group, prompt=[BOS], **fields)[0]["logprobs"]["token_logprobs"] == [None]


def test_a_large_reply_is_whole(group):
    choices = complete(group, **GREEDY, n=2, max_tokens=100, logprobs=20)
    assert [len(each["logprobs"]["top_logprobs"]) for each in choices] == [100, 100]
    assert {len(top) for top in choices[0]["logprobs"]["top_logprobs"]} == {20}


def test_stops(group):
    def ending(**fields):
        [choice] = complete(group, **GREEDY, logit_bias={"97": 100}, **fields)
        return choice["text"], choice["finish_reason"], choice["stop_reason"]

    assert ending(stop="aaa") == ("", "stop", "aaa")
    assert ending(stop=["x", "aa"], include_stop_str_in_output=True) == ("aa", "stop", "aa")
    assert ending(stop="a", min_tokens=3) == ("aa", "stop", "a")
    assert ending(stop_token_ids=[97]) == ("", "stop", 97)
    assert ending(stop="", max_tokens=2.0) == ("aa", "length", None)


def test_the_prompt_is_taken_as_asked(group):
    def used(**fields):
        [choice] = complete(group, prompt="abc", return_token_ids=True, **fields)
        return choice["prompt_token_ids"]

    assert used(add_special_tokens=False) == [*b"abc"]
    assert used(truncate_prompt_tokens=2) == [*b"bc"]
    assert used(truncate_prompt_tokens=-1, max_tokens=1023, stop_token_ids=[*range(300)]) == [*b"c"]


def test_text_stays_text_in_a_stream(group):
    prompt = '"\\\0\r\n\ndata: [DONE]\n\n\x85\u2028\U0001f600'
    [choice] = joined(stream(group, COMPLETIONS, prompt=prompt, echo=True, max_tokens=0))
    assert choice["text"] == prompt


def test_null_neutral_and_unknown_fields_are_accepted(group):
    fields = dict.fromkeys(["model", "n", "stop", "logprobs", "stream_options", "guided_json"])
    fields |= {"suffix": "", "best_of": 1, "length_penalty": 1.0, "bad_words": [], "user": "me"}
    fields |= {
        "response_format": {"type": "text"},
        "top_k": -1,
        "logprobs": False,
        "a_new_field": 1,
    }
    assert complete(group, **GREEDY, **fields) == complete(group, **GREEDY)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("response_format", {"type": "xml"}),
        ("structured_outputs", {"grammar": "root ::= 'a'"}),
        ("suffix", "end"),
        ("best_of", 3),
        ("use_beam_search", True),
        ("bad_words", ["a"]),
        ("prompt", None),
        ("prompt", ""),
        ("prompt", []),
        ("prompt", [1, "a"]),
        ("prompt", [300]),
        ("prompt", ["a"] * 17),
        ("model", 1),
        ("n", 0),
        ("n", 17),
        ("max_tokens", -1),
        ("max_tokens", 1.5),
        ("min_tokens", 17),
        ("temperature", -1),
        ("temperature", 1e300),
        ("top_p", "1"),
        ("seed", 2**64),
        ("logprobs", 21),
        ("logit_bias", {"a": 1}),
        ("logit_bias", {"300": 1}),
        ("stop", [1]),
        ("stop_token_ids", [-1]),
        ("echo", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_field(name, value, group):
    error = refusal(group, COMPLETIONS, {"prompt": "a", "stream": True, name: value})
    assert (error["param"], error["type"]) == (name, "invalid_request_error")


def test_a_later_prompt_that_is_too_long_is_refused_before_the_stream_starts(group):
    error = refusal(group, COMPLETIONS, {"prompt": ["a", "b" * 2000], "stream": True})
    assert error["code"] == "context_length_exceeded"


def test_no_truncation_makes_room_for_a_reply_that_fills_the_context(group):
    body = {"prompt": "abc", "truncate_prompt_tokens": -1, "max_tokens": 1024}
    assert refusal(group, COMPLETIONS, body)["code"] == "context_length_exceeded"


def test_the_model_is_known_by_its_name(group):
    [listed] = call(group, "/v1/models")[1]["data"]
    assert (listed["id"], listed["object"], listed["max_model_len"]) == ('a/"b"', "model", 1024)
    assert call(group, "/v1/models/a/%22b%22") == (200, listed)
    assert post(group, COMPLETIONS, model=listed["id"], prompt="a")["model"] == listed["id"]
    assert refusal(group, COMPLETIONS, {"model": "é" * 99}, 404)["code"] == "model_not_found"
    refusal(group, "/v1/models/a", None, 404)
    refusal(group, "/v1/embeddings", {}, 404)
    refusal(group, COMPLETIONS, None, 405)
