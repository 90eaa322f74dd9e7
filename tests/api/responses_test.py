"""OpenAI's Responses, on the wire. tests/interop has its SDK."""

import json

import pytest

from tests.support.dialects import stream_events, template_inputs, without_repeats
from tests.support.scripted_agent import (
    ARGUMENTS,
    CALL,
    FUNCTION,
    GREETING,
    GREETING_REPLY,
    REMARK,
    THOUGHT,
    write_scripted_agent,
)
from tests.support.web import CHAT, http_group, post, refusal

RESPONSES = "/v1/responses"
TOOLS = [{"type": "function", "strict": True, **FUNCTION}]


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with http_group(
        write_scripted_agent(tmp_path_factory.mktemp("agent")), max_context=1024
    ) as shared:
        yield shared


def summary(item):
    return item["type"], item["status"], item.get("arguments") or item["content"][0]["text"]


def test_a_whole_response_has_reasoning_a_message_and_a_call(group):
    settings = {"tools": TOOLS, "instructions": "é", "metadata": {"a": "b"}, "temperature": 0.1}
    response = post(group, RESPONSES, input=CALL, **settings)
    reasoning, message, call = response["output"]
    assert summary(reasoning) == ("reasoning", "completed", THOUGHT)
    assert summary(message) == ("message", "completed", REMARK)
    assert (call["name"], json.loads(call["arguments"])) == ("get", ARGUMENTS)
    assert response == response | settings | {"status": "completed", "store": False}
    assert response["usage"]["output_tokens"] == 11


def test_a_stream_builds_the_same_output(group):
    events = stream_events(group, RESPONSES, input=CALL, tools=TOOLS)
    assert [event["sequence_number"] for event in events] == [*range(len(events))]

    def steps(name, *parts):
        opening, closing = ([f"{part}.{end}" for part in parts] for end in ("added", "done"))
        return [*opening, f"{name}.delta", f"{name}.done", *reversed(closing)]

    assert without_repeats(event["type"].removeprefix("response.") for event in events) == [
        *("created", "in_progress"),
        *steps("reasoning_text", "output_item", "content_part"),
        *steps("output_text", "output_item", "content_part"),
        *steps("function_call_arguments", "output_item"),
        "completed",
    ]
    output = events[-1]["response"]["output"]
    assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == output
    whole = post(group, RESPONSES, input=CALL, tools=TOOLS)["output"]
    for item, expected in zip(output, whole, strict=True):
        deltas = (e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"])
        assert summary(item) == summary(expected) and "".join(deltas) == summary(item)[2]


def test_a_response_that_is_cut_short_is_incomplete(group):
    fields = {"input": CALL, "tools": TOOLS, "max_output_tokens": 8}
    last = stream_events(group, RESPONSES, **fields)[-1]
    assert last["type"] == "response.incomplete"
    for response in (last["response"], post(group, RESPONSES, **fields)):
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        cut = REMARK + '<tool_call>{"name": "get", "arguments": {\n"city'
        assert summary(response["output"][-1]) == ("message", "incomplete", cut)


def test_an_output_sent_back_is_the_chat_that_it_stands_for(group):
    output = post(group, RESPONSES, input=CALL, tools=TOOLS)["output"]
    call_id = output[-1]["call_id"]
    items = [
        {"role": "developer", "content": "Two"},
        {"role": "user", "content": [{"type": "input_text", "text": CALL}]},
        *output,
        {"type": "function_call_output", "call_id": call_id, "output": "Sun"},
    ]
    function = {"name": "get", "arguments": json.dumps(ARGUMENTS)}
    turn = {"content": REMARK, "reasoning": THOUGHT, "reasoning_content": THOUGHT}
    turn["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    chat = [
        {"role": "system", "content": [{"type": "text", "text": each} for each in ("One", "Two")]},
        {"role": "user", "content": CALL},
        {"role": "assistant", **turn},
        {"role": "tool", "tool_call_id": call_id, "content": "Sun"},
    ]
    tools = [{"type": "function", "function": FUNCTION | {"strict": True}}]
    expected = template_inputs(group, CHAT, messages=chat, tools=tools, reasoning_effort="none")
    assert len(expected) == 2 + len(chat)
    settings = {"instructions": "One", "tools": TOOLS, "reasoning": {"effort": "none"}}
    assert template_inputs(group, RESPONSES, input=items, **settings) == expected


def test_fields_that_change_nothing_are_accepted(group):
    fields = {"store": True, "include": ["reasoning.encrypted_content"], "truncation": "disabled"}
    fields |= {"text": {"format": {"type": "text"}}, "previous_response_id": None, "tools": []}
    [message] = post(group, RESPONSES, input=GREETING, **fields)["output"]
    assert summary(message) == ("message", "completed", GREETING_REPLY)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        ({"input": [{"role": "user", "content": [{"type": "a"}]}]}, "input[0].content[0].type"),
        ({"input": [{"type": "function_call", "call_id": "a"}]}, "input[0].name"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "put"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "schema": {"if": {}}}}}, "text.format"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort"),
        ({"top_logprobs": 2}, "top_logprobs"),
    ],
)
def test_a_refusal_names_its_field(changes, field, group):
    assert refusal(group, RESPONSES, {"input": GREETING} | changes)["param"] == field
