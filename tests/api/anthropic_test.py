"""Anthropic's Messages, on the wire. tests/interop has its SDK."""

import pytest

from tests.support.dialects import named_events, stream_events, template_inputs, without_repeats
from tests.support.scripted_agent import (
    ARGUMENTS,
    CALL,
    ENDLESS,
    FUNCTION,
    GREETING,
    GREETING_REPLY,
    REMARK,
    SCHEMA,
    THOUGHT,
    write_scripted_agent,
)
from tests.support.web import CHAT, Connection, call, http_group, post

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
TOOLS = [{"name": "get", "description": FUNCTION["description"], "input_schema": SCHEMA}]
CONTEXT = 256


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return write_scripted_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module")
def group(agent):
    with http_group(agent, max_context=CONTEXT) as shared:
        yield shared


def ask(content, **fields):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 50, **fields}


def text(words):
    return {"type": "text", "text": words}


def test_a_whole_message_has_thinking_text_and_a_call(group):
    message = post(group, MESSAGES, **ask(CALL, tools=TOOLS))
    thinking, remark, use = message["content"]
    assert thinking == {"type": "thinking", "thinking": THOUGHT, "signature": ""}
    assert remark == text(REMARK)
    assert use == {"type": "tool_use", "id": use["id"], "name": "get", "input": ARGUMENTS}
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("tool_use", 11)


def test_a_stream_opens_and_closes_each_block(group):
    events = stream_events(group, MESSAGES, **ask(CALL, tools=TOOLS))
    steps = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert without_repeats((event["type"], event.get("index")) for event in events) == [
        ("message_start", None),
        *((step, index) for index in range(3) for step in steps),
        ("message_delta", None),
        ("message_stop", None),
    ]
    deltas = [event["delta"] for event in events if "delta" in event]
    joined = [
        "".join(d.get(key, "") for d in deltas) for key in ("thinking", "text", "partial_json")
    ]
    assert joined == [THOUGHT, REMARK, '{\n"city": "Paris"}']
    assert deltas[-1] == {"stop_reason": "tool_use", "stop_sequence": None}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (ask(GREETING), (GREETING_REPLY, "end_turn", None)),
        (ask(GREETING, max_tokens=2), ("ow", "max_tokens", None)),
        (ask(GREETING, stop_sequences=["dy"]), ("ow", "stop_sequence", "dy")),
        (ask(GREETING, max_tokens=32000), (GREETING_REPLY, "end_turn", None)),
        (ask("ax", max_tokens=32000), ("zx" * 124, "model_context_window_exceeded", None)),
    ],
)
def test_each_end_has_its_reason(fields, expected, group):
    message = post(group, MESSAGES, **fields)
    [block] = message["content"]
    assert (block["text"], message["stop_reason"], message["stop_sequence"]) == expected


def test_the_count_is_what_a_message_uses(group):
    fields = ask("a" * 60 + GREETING, system="Be brief.")
    count = post(group, COUNT, messages=fields["messages"], system="Be brief.")["input_tokens"]
    first, second = (post(group, MESSAGES, **fields)["usage"] for _ in range(2))
    assert count == first["input_tokens"] == len("(system)Be brief.(user)") + 65
    assert second["cache_read_input_tokens"] == count - second["input_tokens"] == 80


def test_a_conversation_is_the_chat_that_it_stands_for(group):
    uses = [{"type": "tool_use", "id": id, "name": "get", "input": ARGUMENTS} for id in "ab"]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("Sun")]},
        {"type": "tool_result", "tool_use_id": "b"},
    ]
    own = [
        {"role": "user", "content": "One"},
        {"role": "user", "content": [text("Two") | {"cache_control": {"type": "ephemeral"}}]},
        {"role": "assistant", "content": [thinking, text("So."), *uses]},
        {"role": "user", "content": [*results, text("Well?")]},
    ]
    function = {"name": "get", "arguments": ARGUMENTS}
    calls = [{"id": id, "type": "function", "function": function} for id in "ab"]
    turn = {"content": "So.", "reasoning": "Hm.", "reasoning_content": "Hm.", "tool_calls": calls}
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [text("One"), text("Two")]},
        {"role": "assistant", **turn},
        {"role": "tool", "tool_call_id": "a", "content": "Sun"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "user", "content": "Well?"},
    ]
    expected = template_inputs(
        group,
        CHAT,
        messages=chat,
        tools=[{"type": "function", "function": FUNCTION}],
        chat_template_kwargs={"enable_thinking": False},
    )
    assert len(expected) == 2 + len(chat)
    fields = {"messages": own, "system": [text("Be brief.")], "thinking": {"type": "disabled"}}
    for path in (MESSAGES, COUNT):
        assert template_inputs(group, path, **fields, tools=TOOLS, max_tokens=1) == expected


def test_a_last_turn_of_the_assistant_is_continued(group):
    fields = ask(CALL)
    fields["messages"].append({"role": "assistant", "content": "How"})
    assert template_inputs(group, MESSAGES, **fields)[0] == [None, False]
    assert post(group, MESSAGES, **fields)["content"] == [text("dy")]


def test_no_tool_is_called_when_none_may_be(group):
    message = post(group, MESSAGES, **ask(CALL, tools=TOOLS, tool_choice={"type": "none"}))
    assert [block["type"] for block in message["content"]] == ["thinking", "text"]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        (ask([text("a"), {"type": "image"}]), "messages[0].content[1].type"),
        (ask([{"type": "tool_result"}]), "messages[0].content[0].tool_use_id"),
        ({"system": 1}, "system"),
        ({"stop_sequences": [1]}, "stop_sequences"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "put"}}, "tool_choice"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format"),
        ({"n": 2}, "n"),
        ({"truncate_prompt_tokens": -1, "max_tokens": 32000}, "prompt and max_tokens"),
    ],
)
def test_a_refusal_names_its_field(changes, field, group):
    status, reply = call(group, MESSAGES, ask(GREETING) | changes)
    assert (status, reply["type"], reply["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert reply["error"]["message"].startswith(f"{field}: ")


def test_a_key_and_a_drain_fail_in_this_dialect(agent):
    key = {"x-api-key": "sesame"}
    with http_group(agent, {"LOCKSTEP_API_KEY": "sesame"}, drain_timeout=0) as group:
        for body, headers, expected in [
            (ask(GREETING), {"x-api-key": "barley"}, (401, "authentication_error")),
            (ask(GREETING, model="other"), key, (404, "not_found_error")),
        ]:
            status, reply = call(group, MESSAGES, body, headers)
            assert (status, reply["error"]["type"], reply["type"]) == (*expected, "error")
        with Connection(group) as connection:
            connection.send(MESSAGES, ask(ENDLESS, max_tokens=1 << 20, stream=True), key)
            events = named_events(connection.receive())
            next(events)
            group.process.terminate()
            assert list(events)[-1]["error"]["type"] == "overloaded_error"
