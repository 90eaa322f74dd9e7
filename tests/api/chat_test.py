"""/v1/chat/completions: its prompt, and its replies with reasoning and tool calls."""

import json

import pytest
from tokenizers import AddedToken, Tokenizer

from tests.support.chat_model import GREETING, GREETING_REPLY, prompt_for, write_chat_model
from tests.support.checkpoint import EOS, recite, write_checkpoint
from tests.support.program import lockstep
from tests.support.web import CHAT, http_group, post, refusal, stream

HELLO = [{"role": "user", "content": GREETING}]
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {}, "strict": True}}]

# Each is one token, and the markers are special ones.
PIECES = ["<think>", "Hm.", "</think>", "Look: ", "<tool_call>"]
PIECES += ['{"name": "now", "arguments": {"zone": "é"}}', "</tool_call>"]
PIECES += ['\n<tool_call>{"name": "now", "arguments": {}}</tool_call>']
CALLING_TEMPLATE = """\
{% if tools %}Use <tool_call>{"name": …, "arguments": …}</tool_call>{% endif %}
{% for message in messages %}{{ message.content or '' }}
{% for call in message.tool_calls or [] %}{{ call.function.arguments.zone }}{% endfor %}
{% endfor %}
{% if enable_thinking is false %}<think></think>{% else %}!{% endif %}"""


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with http_group(write_chat_model(tmp_path_factory.mktemp("chat")), kv_tokens=1024) as shared:
        yield shared


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """After a "!" it recites PIECES."""
    ids = range(264, 264 + len(PIECES))
    folder = write_checkpoint(tmp_path_factory.mktemp("caller"), recite([*b"!", *ids, EOS]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for piece in PIECES:
        tokenizer.add_tokens([AddedToken(piece, special=piece[0] == "<", normalized=False)])
    tokenizer.decoder = None
    settings = json.loads(tokenizer.to_str()) | {"decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(settings))
    (folder / "own.jinja").write_text(CALLING_TEMPLATE)
    with http_group(folder, chat_template=folder / "own.jinja") as shared:
        yield shared


def prompt_of(group, **fields):
    ids = post(group, CHAT, max_tokens=1, return_token_ids=True, **fields)["prompt_token_ids"]
    assert post(group, "/tokenize", **fields)["tokens"] == ids
    return post(group, "/detokenize", tokens=ids)["prompt"]


def ask(group, streams, **fields):
    """The message of the one choice, less the ids of its calls, and why it has ended."""
    fields = {"messages": HELLO, "temperature": 0, **fields}
    if streams:
        choices = [chunk["choices"][0] for chunk in stream(group, CHAT, **fields)]
        assert not any(choice["finish_reason"] for choice in choices[:-1])
        message = {}
        for name, value in (item for choice in choices for item in choice["delta"].items()):
            message[name] = message[name] + value if name in message else value
        indices = [call.pop("index") for call in message.get("tool_calls", [])]
        assert indices == list(range(len(indices)))
    else:
        choices = post(group, CHAT, **fields)["choices"]
        message = choices[0]["message"]
        assert message.pop("refusal") is None
    ids = [call.pop("id") for call in message.get("tool_calls", [])]
    assert len(set(ids)) == len(ids) and message.pop("role") == "assistant"
    return message, choices[-1]["finish_reason"]


def test_the_prompt_is_the_templates_with_no_token_added(group):
    assert prompt_of(group, messages=HELLO) == prompt_for(GREETING)
    assert post(group, "/tokenize", prompt="ab") == {
        "count": 3,
        "max_model_len": 1024,
        "tokens": [256, *b"ab"],
    }


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_ends_as_asked(streams, group):
    assert ask(group, streams) == ({"content": GREETING_REPLY}, "stop")
    assert ask(group, streams, max_tokens=9, max_completion_tokens=2) == (
        {"content": "ow"},
        "length",
    )
    assert ask(group, streams, stop="o") == ({"content": ""}, "stop")


def test_each_choice_has_its_logprobs(group):
    reply = post(group, CHAT, messages=HELLO, n=2, logprobs=True, top_logprobs=3, prompt_logprobs=0)
    assert [choice["index"] for choice in reply["choices"]] == [0, 1]
    assert len(reply["prompt_logprobs"]) == reply["usage"]["prompt_tokens"]
    for choice in reply["choices"]:
        entries = choice["logprobs"]["content"]
        assert [entry["token"] for entry in entries] == [*GREETING_REPLY, "</s>"]
        first, *others = entries[0].pop("top_logprobs")
        assert (
            entries[0]
            == first
            == {"token": "o", "logprob": pytest.approx(0, abs=1e-3), "bytes": [111]}
        )
        assert len(others) == 2 and all(other["logprob"] < -20 for other in others)


@pytest.mark.parametrize("streams", [False, True])
def test_reasoning_content_and_calls_are_told_apart(streams, caller):
    def call(arguments):
        return {"type": "function", "function": {"name": "now", "arguments": arguments}}

    thought = {"reasoning": "Hm.", "reasoning_content": "Hm."}
    calls = [call('{"zone": "é"}'), call("{}")]
    expected = thought | {"content": "Look:", "tool_calls": calls}
    assert ask(caller, streams, tools=TOOLS) == (expected, "tool_calls")
    assert (
        ask(caller, streams, tools=TOOLS, parallel_tool_calls=False)[0]["tool_calls"] == calls[:1]
    )
    cut_short = thought | {"content": "".join(PIECES[3:6])}
    assert ask(caller, streams, tools=TOOLS, max_tokens=6) == (cut_short, "length")
    uncalled = thought | {"content": "".join(PIECES[3:])}
    assert ask(caller, streams, tools=TOOLS, tool_choice="none") == (uncalled, "stop")


def test_the_template_gets_calls_and_settings(caller):
    call = {"id": "a", "type": "function", "function": {"name": "now", "arguments": '{"zone": 7}'}}
    messages = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    assert prompt_of(caller, messages=messages).endswith("7!")
    for setting in [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ]:
        assert prompt_of(caller, messages=messages, **setting).endswith("7<think></think>")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("response_format", {"type": "json_schema", "json_schema": {"name": "a"}}),
        ("tool_choice", "required"),
        ("tools", TOOLS),
        ("functions", [{"name": "now"}]),
        ("modalities", ["audio"]),
        ("web_search_options", {}),
        ("reasoning_effort", "high"),
        ("top_logprobs", 2),
        ("max_tokens", 0),
        ("messages", None),
        ("messages", [{"role": "user", "content": [{"type": "image_url"}]}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_field(name, value, group):
    assert refusal(group, CHAT, {"messages": HELLO, name: value})["param"].startswith(name)


def test_only_functions_are_tools(caller):
    tools = [*TOOLS, {"type": "custom", "custom": {"name": "a"}}]
    assert refusal(caller, CHAT, {"messages": HELLO, "tools": tools})["param"] == "tools[1].type"


def test_neutral_fields_are_accepted(group):
    fields = {"tools": [], "tool_choice": "auto", "modalities": ["text"], "metadata": {"a": "b"}}
    assert ask(group, False, store=False, top_logprobs=0, **fields)[0] == {
        "content": GREETING_REPLY
    }


def test_a_parser_can_be_named(tmp_path):
    with http_group(write_chat_model(tmp_path), tool_call_parser="hermes", kv_tokens=64) as group:
        assert ask(group, False, tools=TOOLS) == ({"content": GREETING_REPLY}, "stop")
    for option, value in [("--tool-call-parser", "mine"), ("--chat-template", tmp_path / "none")]:
        result = lockstep("serve", "--model", tmp_path, "--listen", "127.0.0.1:0", option, value)
        assert result.returncode == 2 and f"error: rank 0: {option}: " in result.stderr


def test_a_model_without_a_template_refuses_chats(model):
    with http_group(model) as group:
        assert "template" in refusal(group, CHAT, {"messages": HELLO})["message"]
