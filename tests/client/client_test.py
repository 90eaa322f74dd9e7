"""The installed Python package against real groups."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lockstep_client import CallError, ChatTemplate, Client, Options, TemplateError, Usage

from tests.support.certificates import write_certificate
from tests.support.chat_model import (
    ENDLESS,
    GREETING,
    GREETING_REPLY,
    prompt_for,
    write_chat_model,
)
from tests.support.checkpoint import BOS, EOS, WORD_IDS, make_tokenizer, write_checkpoint
from tests.support.client import CALL_TIMEOUT_S, message_class, values
from tests.support.program import Group
from tests.support.reference import Reference


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def group(model):
    with Group(model, tp=2) as shared:
        yield shared


def connect(group, **keywords):
    return Client(group.address, **{"timeout_s": CALL_TIMEOUT_S, **keywords})


@pytest.fixture
def client(group):
    with connect(group) as client:
        yield client


def user(text):
    return [{"role": "user", "content": text}]


def error_code(call):
    with pytest.raises(CallError) as caught:
        call()
    return caught.value.code


def test_every_field_of_a_request_is_an_option():
    messages = message_class("GenerateRequest"), message_class("Sampling")
    fields = {name for message in messages for name in message.DESCRIPTOR.fields_by_name}
    prompts = {"text", "tokens", "chat"}
    nested = {"sampling", "structured_outputs"}
    assert fields - set(Options.__annotations__) == {*prompts, *nested, "score_only"}


@pytest.mark.parametrize("prompt", ["the thing é", [4, 5], np.array([4, 5])], ids=str)
def test_generate_gives_what_the_service_gives(prompt, client, group):
    options = {"max_tokens": 30, "ignore_eos": True, "top_logprobs": 3, "prompt_logprobs": True}
    options |= {"temperature": 1.5, "top_k": 40, "seed": 2**63, "logit_bias": {7: 3.0}}
    expected = group.client.generate(prompt, **options)
    stream = client.generate(prompt, top_p=None, **options)
    pieces = list(stream)
    result = stream.result()
    assert "".join(piece.text for piece in pieces) == result.text == expected.text
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]
    assert (result.token_ids, result.finish_reason) == (expected.ids, "length")
    assert result.usage == Usage(expected.usage.prompt_tokens, 30, 0)
    assert values(result.logprobs) == pytest.approx(values(expected.logprobs), abs=1e-4)
    assert values(result.prompt_logprobs) == pytest.approx(values(expected.prompt_logprobs))
    assert [*result.logprobs[0].top] == [each.id for each in expected.logprobs[0].top]


def test_choices_are_kept_apart(client):
    options = {"max_tokens": 20, "ignore_eos": True, "temperature": 1}
    stream = client.generate("a", n=3, seed=5, **options)
    choices = stream.results()
    alone = [client.generate("a", seed=seed, **options).result() for seed in (5, 6, 7)]
    assert [(each.index, each.text) for each in choices] == [*enumerate(c.text for c in alone)]
    assert [each.usage for each in choices] == [each.usage for each in alone]
    with pytest.raises(ValueError, match="3 choices"):
        stream.result()


def test_scores_from_many_threads_match_the_reference(client, model):
    def check(pair):
        context, continuation = pair
        ids = [BOS, *(context + continuation).encode()]
        expected = Reference(model).score(np.array(ids))[len(context) :]
        by_ids = client.score(ids[: len(context) + 1], ids[len(context) + 1 :])
        for score in (client.score(context, continuation), by_ids):
            assert values(score.tokens) == pytest.approx(expected, abs=1e-3)
            assert score.logprob == pytest.approx(expected.sum(), abs=1e-2)

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, [("a b", " c d"), ("", "abc"), ("abc", "d"), ("abc", "")]))


def test_a_token_that_spans_the_join_is_scored(client):
    assert [token.id for token in client.score("a th", "e!").tokens] == [WORD_IDS["the"], ord("!")]


def test_a_score_says_whether_it_is_greedy(client):
    best = client.generate([4, 5], max_tokens=6, temperature=0, ignore_eos=True).result().token_ids
    assert client.score([4, 5], best).is_greedy
    assert not client.score([4, 5], [*best[:-1], best[-1] ^ 1]).is_greedy


def test_mistakes_are_named(client):
    with pytest.raises(TypeError, match="'max_token'"):
        client.generate("a", max_token=1)
    with pytest.raises(TypeError, match="both"):
        client.score("a", [1])
    with pytest.raises(ValueError, match="context"):
        client.score([], [1, 2])
    with pytest.raises(ValueError, match="HOST:PORT"):
        Client("http://127.0.0.1:1")
    with pytest.raises(CallError, match=r"top_p.*INVALID_ARGUMENT"):
        client.generate("a", top_p=2).result()
    with pytest.raises(TemplateError, match="no chat template"):
        client.chat(user("a"))


def test_chat_fetches_the_template_and_has_one_bos(chat_group):
    ids = make_tokenizer().encode(prompt_for(GREETING), add_special_tokens=False).ids
    with connect(chat_group) as client:
        assert client.chat_prompt(user(GREETING)) == ids and ids.count(BOS) == 1
        reply = client.chat(user(GREETING)).result()
        assert (reply.text, reply.finish_reason) == (GREETING_REPLY, "end_of_sequence")
        assert reply.usage.prompt_tokens == len(ids)
        reply = client.chat(user(GREETING), stop="dy").result()
        assert (reply.text, reply.finish_reason) == ("ow", "stop")


def test_chat_with_a_template_of_ones_own(chat_group):
    template = ChatTemplate({"default": "x", "letter": "{{ letter }}"})
    with connect(chat_group, template=template) as client:
        assert client.chat([], "letter", {"letter": "w"}).result().text == "dy"


def test_named_templates_come_from_the_server_too(tmp_path):
    (write_chat_model(tmp_path) / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("{{ tools[0] }}")
    with Group(tmp_path) as group, connect(group) as client:
        assert client.chat(user(GREETING), variables={"tools": ["w"]}).result().text == "dy"


def test_a_turn_ends_at_the_token_that_only_the_tokenizer_names(tmp_path):
    model = write_chat_model(tmp_path, eos_token_id=299)
    assert json.loads((model / "config.json").read_text())["eos_token_id"] != EOS
    with Group(model) as group, connect(group) as client:
        reply = client.chat(user(GREETING), max_tokens=20).result()
    assert (reply.text, reply.finish_reason) == (GREETING_REPLY, "end_of_sequence")


def test_closing_a_stream_or_its_deadline_ends_the_request(chat_group):
    with connect(chat_group) as client:
        with client.generate(ENDLESS) as stream:
            next(stream)
            assert client.status().running_requests == 1
        chat_group.client.assert_all_pages_return()
    with connect(chat_group, timeout_s=0.2) as client:
        assert error_code(client.generate(ENDLESS).result) == "DEADLINE_EXCEEDED"


def test_tls_and_a_key(chat_model, tmp_path, monkeypatch):
    chain, key = write_certificate(tmp_path, "server", alternative_names="IP:127.0.0.1")
    other, _ = write_certificate(tmp_path, "other", alternative_names="IP:127.0.0.1")
    monkeypatch.setenv("LOCKSTEP_API_KEY", "sesame")
    with Group(chat_model, {"LOCKSTEP_API_KEY": "sesame"}, tls_cert=chain, tls_key=key) as group:
        with connect(group, tls=chain) as client:
            assert client.chat(user(GREETING)).result().text == GREETING_REPLY
        with connect(group, tls=chain, api_key="barley") as client:
            assert error_code(client.status) == "UNAUTHENTICATED"
        for distrust in (False, True, other):
            with connect(group, tls=distrust) as client:
                assert error_code(client.status) == "UNAVAILABLE"
        with pytest.raises(ValueError, match="no PEM certificate"):
            connect(group, tls=key)
