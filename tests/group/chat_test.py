"""Generate with a chat for its prompt."""

import json

import grpc
import pytest

from tests.support.chat_model import GREETING, GREETING_REPLY, prompt_for, write_chat_model
from tests.support.checkpoint import write_checkpoint
from tests.support.client import failure, request
from tests.support.program import Group

HELLO = [{"role": "user", "content": GREETING}]
SHOWING = "{{ raise_exception([messages, tools, x, add_generation_prompt] | tojson) if x }}"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = write_chat_model(tmp_path_factory.mktemp("chat"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "chat_template.jinja").write_text(SHOWING + settings["chat_template"])
    with Group(folder, kv_tokens=1024) as group:
        yield group.client


def refusal(client, **chat):
    code, details = failure(client.generate, None, chat=chat)
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    return details


def scored_ids(client, prompt=None, **fields):
    """All of the prompt's but the first."""
    return [e.id for e in client.generate(prompt, score_only=True, **fields).prompt_logprobs]


def test_a_chat_is_answered_as_its_text_is(client):
    assert client.generate(None, chat={"messages": HELLO}, temperature=0).text == GREETING_REPLY
    assert scored_ids(client, chat={"messages": HELLO}) == scored_ids(client, prompt_for(GREETING))
    continued = {"messages": HELLO, "continue_final_message": True}
    assert scored_ids(client, chat=continued) == scored_ids(client, f"<s>(user){GREETING}")


def test_every_field_reaches_the_template(client):
    call = {"id": "7", "name": "f", "arguments": '{"a": 2}'}
    messages = [
        {"role": "assistant", "reasoning_content": "r", "tool_calls": [call]},
        {"role": "tool", "content": "é\0", "name": "f", "tool_call_id": "7"},
    ]
    chat = {"tools": ['{"b": 1.0}'], "chat_template_kwargs": '{"x": 3}'}
    shown = refusal(client, messages=messages, add_generation_prompt=False, **chat)
    parsed = {"id": "7", "type": "function", "function": {"name": "f", "arguments": {"a": 2}}}
    messages[0] |= {"content": "", "tool_calls": [parsed]}
    assert json.loads(shown.partition("line 1: ")[2]) == [messages, [{"b": 1.0}], 3, False]


@pytest.mark.parametrize(
    ("chat", "cause"),
    [
        ({"messages": []}, "messages must be a list of at least one"),
        ({"messages": [{}]}, "messages[0]: must be an object with a role"),
        ({"messages": [{"role": "a"}] * 70_000}, "over 1048576 keys and values"),
        ({"messages": [{"role": "a", "content": "a" * 10**6}]}, "exceed the context"),
        ({"tools": ["{}", "{"]}, "tools[1]: invalid JSON"),
        ({"tools": ["[" + "{}," * 300_000]}, "tools[0]: the conversation has over"),
        ({"chat_template_kwargs": "[]"}, "chat_template_kwargs must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_chats(client, chat, cause):
    assert cause in refusal(client, **{"messages": HELLO} | chat)


def test_invalid_utf8(client):
    packed = request(None, chat={"messages": HELLO}).SerializeToString().replace(b"Say", b"\xffay")
    assert failure(client.run, packed)[1] == "messages[0]: content is not valid UTF-8"


def test_a_template_that_we_cannot_use_stops_only_chats(tmp_path):
    (write_checkpoint(tmp_path) / "chat_template.jinja").write_text("\n{% include 'other' %}")
    with Group(tmp_path) as group:
        assert len(group.client.generate("Hi", max_tokens=2, ignore_eos=True).ids) == 2
        assert "line 2: the tag 'include' is not supported" in refusal(group.client, messages=HELLO)
