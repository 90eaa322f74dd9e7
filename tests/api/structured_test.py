"""Constrained output by every way in, from a model whose weights are random."""

import json
import re

import pytest
from grpc import StatusCode
from lockstep_client import Client

from tests.support.checkpoint import EOS, make_tokenizer, write_checkpoint
from tests.support.client import END_OF_SEQUENCE, failure, request
from tests.support.grammars import check_instance, schema_request
from tests.support.program import lockstep
from tests.support.schemas import ORDER, record
from tests.support.web import CHAT, COMPLETIONS, http_group, post, refusal, stream

HELLO = [{"role": "user", "content": "Hello"}]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]"]
MARKERS += ["[ARGS]", "[CALL_ID]"]
IDS = {marker: 264 + i for i, marker in enumerate(MARKERS)}
TEMPLATE = "{{ messages[-1].content }}{{ start | default('<think></think>') }}"
ONE_OF_TWO = {"structured_outputs": {"choice": ["yes", "no"]}}

PARAMETERS = {"order": ORDER, "wait": record(until={"type": "string", "maxLength": 9})}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}
    for name, schema in PARAMETERS.items()
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("model"))
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


@pytest.fixture(scope="module")
def group(folder):
    with http_group(folder, tp=2, tool_call_parser="hermes") as shared:
        yield shared


def choices(group, n=4, **fields):
    return post(group, CHAT, **{"messages": HELLO, "seed": 1, "n": n, **fields})["choices"]


def test_chats_and_completions_follow_a_schema(group):
    made = choices(group, **schema_request(ORDER))
    texts = [choice["message"]["content"] for choice in made]
    assert {choice["finish_reason"] for choice in made} == {"stop"} and len(set(texts)) > 1
    chunks = stream(group, CHAT, messages=HELLO, seed=1, guided_json=json.dumps(ORDER))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == texts[0]
    fields = {"prompt": ["a", "b"], "max_tokens": 400, "structured_outputs": {"json": ORDER}}
    for text in texts + [each["text"] for each in post(group, COMPLETIONS, **fields)["choices"]]:
        check_instance(ORDER, text)


def test_objects_expressions_and_choices(group):
    def texts(**fields):
        return [choice["message"]["content"] for choice in choices(group, 8, **fields)]

    closing = {ord('"'): 5, ord("}"): 9, ord("]"): 9}
    for text in texts(response_format={"type": "json_object"}, logit_bias=closing):
        assert isinstance(json.loads(text), dict)
    for text in texts(structured_outputs={"regex": r"[^\d]{5,8}-\d"}, logit_bias={264: 100}):
        assert re.fullmatch(r"[^\d]{5,8}-\d", text, re.ASCII)  # No special token has slipped in.
    assert set(texts(**ONE_OF_TWO, temperature=100, ignore_eos=True, min_tokens=9)) == {"yes", "no"}


def test_an_answer_that_is_cut_says_so(group):
    [choice] = choices(group, 1, max_tokens=3, **schema_request(ORDER))
    assert choice["finish_reason"] == "length" and choice["message"]["content"].startswith("{")


@pytest.mark.parametrize("start", ["<think>\n", ""])
def test_reasoning_comes_first_and_is_free(start, group):
    bias = {IDS["<think>"]: 0 if start else 20, IDS["</think>"]: 24 if not start else 4, EOS: 50}
    made = choices(group, 8, chat_template_kwargs={"start": start}, logit_bias=bias, **ONE_OF_TWO)
    assert {choice["message"]["content"] for choice in made} <= {"yes", "no"}
    assert not start or any(choice["message"].get("reasoning") for choice in made)
    [thought] = choices(
        group, 1, chat_template_kwargs={"start": start}, return_token_ids=True, logit_bias=bias,
        **ONE_OF_TWO
    )  # fmt: skip
    assert IDS["</think>"] in thought["token_ids"]


def test_an_answer_keeps_a_marker_that_follows_its_first_space(group):
    [choice] = choices(group, 1, guided_choice=[" <think>a"])
    assert choice["message"]["content"] == " <think>a"


def called_names(choice):
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    for call in calls:
        check_instance(PARAMETERS[call["name"]], call["arguments"])
    return [call["name"] for call in calls]


@pytest.mark.parametrize("parser", ["hermes", "llama3_json", "mistral", "qwen3_coder"])
def test_calls_are_forced_and_strict_in_each_format(parser, folder):
    opener = {"llama3_json": "<|python_tag|>", "mistral": "[TOOL_CALLS]"}.get(parser, "<tool_call>")
    with http_group(folder, tool_call_parser=parser) as group:

        def ended(**fields):
            made = choices(group, 6, tools=TOOLS, max_tokens=400, temperature=3, **fields)
            made = [choice for choice in made if choice["finish_reason"] != "length"]
            assert made and {choice["finish_reason"] for choice in made} == {"tool_calls"}
            return made

        required = ended(tool_choice="required", logit_bias={EOS: 12})
        assert all(called_names(each) and not each["message"]["content"] for each in required)
        named = ended(tool_choice={"type": "function", "function": {"name": "order"}})
        assert [called_names(choice) for choice in named] == [["order"]] * 6
        willing = ended(logit_bias={IDS[opener]: 60, EOS: 100}, min_tokens=1)
        assert all(map(called_names, willing))
        [free] = choices(group, 1, tools=TOOLS, logit_bias={EOS: 100})
        assert (free["finish_reason"], free["message"]["content"]) == ("stop", "")


def test_only_a_strict_tool_is_refused_for_its_schema(group):
    function = {"name": "a", "parameters": record(set={"uniqueItems": True})}
    fields = {"messages": HELLO, "tool_choice": "required", "parallel_tool_calls": False}
    fields |= {"tools": [{"function": function}], "logit_bias": {ord("}"): 100}}
    [call] = post(group, CHAT, **fields)["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {}
    function["strict"] = True
    error = refusal(group, CHAT, fields)
    assert error["message"].startswith("tools[0]: uniqueItems at #/properties/set: ")
    function["strict"] = "true"
    assert refusal(group, CHAT, fields)["message"] == "tools[0]: strict must be true or false"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (schema_request({"if": {}}), "response_format"),
        (schema_request({}) | ONE_OF_TWO, "structured_outputs.choice"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"structured_outputs": {"choice": ["a"] * 1001}}, "structured_outputs.choice"),
        ({"structured_outputs": {"whitespace_pattern": " "}}, "structured_outputs"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "any", "tools": TOOLS}, "tool_choice"),
    ],
)
def test_a_refusal_names_its_field(fields, param, group):
    assert refusal(group, CHAT, {"messages": HELLO, **fields})["param"] == param


def test_a_bound_may_be_beyond_64_signed_bits(group):
    schema = record(a={"type": "integer", "minimum": -9223372036854776000, "maximum": 2**64 - 1})
    tools = [{"function": {"name": "f", "parameters": schema, "strict": True}}]
    [choice] = choices(group, 1, tools=tools, tool_choice="required", parallel_tool_calls=False)
    check_instance(schema, choice["message"]["tool_calls"][0]["function"]["arguments"])
    chat = {"messages": HELLO, "tools": [json.dumps(tools[0])]}
    assert group.client.run(request(None, chat=chat, max_tokens=1)).ids


def test_responses_and_messages(group):
    schema = {"type": "json_schema", "schema": ORDER}
    [item] = post(group, "/v1/responses", input="Hello", text={"format": schema})["output"]
    check_instance(ORDER, item["content"][0]["text"])
    [item] = post(group, "/v1/responses", input="Hello", **schema_request({"const": 1}))["output"]
    assert item["content"][0]["text"] == "1"
    tools = [{"type": "function", "name": "order", "parameters": ORDER}]
    fields = {
        "input": "Hello",
        "tools": tools,
        "tool_choice": {"type": "function", "name": "order"},
    }
    check_instance(ORDER, post(group, "/v1/responses", **fields)["output"][0]["arguments"])

    fields = {"messages": HELLO, "max_tokens": 900}
    [block] = post(group, "/v1/messages", **fields, output_config={"format": schema})["content"]
    check_instance(ORDER, block["text"])
    fields["tools"] = [{"name": "order", "input_schema": ORDER, "strict": True}]
    for choice in [{"type": "any"}, {"type": "tool", "name": "order"}]:
        reply = post(group, "/v1/messages", **fields, tool_choice=choice, logit_bias={EOS: 100})
        check_instance(ORDER, json.dumps(reply["content"][0]["input"]))


def test_both_grpc_services(group):
    client = group.client
    completion = client.generate("a", structured_outputs={"json": json.dumps(ORDER)})
    assert completion.finish_reason == END_OF_SEQUENCE
    check_instance(ORDER, completion.text)
    chat = {"messages": HELLO, "tools": [json.dumps(tool) for tool in TOOLS]}
    call = client.run(request(None, chat=chat, tool_choice={"name": "order"})).text
    check_instance(
        record(arguments=ORDER), re.fullmatch("<tool_call>(.*)</tool_call>", call, re.S)[1]
    )
    bias = {IDS["</think>"]: 100}
    thought = client.generate("<think>", structured_outputs={"regex": "a"}, logit_bias=bias).text
    assert re.fullmatch(r"</think>\n*a", thought)
    code, details = failure(client.generate, "a", structured_outputs={"json": '{"if": {}}'})
    assert code == StatusCode.INVALID_ARGUMENT and "if at #" in details

    generate = client.method("vllm.grpc.engine.VllmEngine.Generate")
    for parameters, pattern in [
        ({"json_schema": '{"const": [1]}'}, r"\[1\]"),
        ({"regex": r"\d{3}"}, r"\d{3}"),
        ({"choice": {"choices": ["yes", "no"]}}, "yes|no"),
        ({"json_object": True, "temperature": 0, "logit_bias": {ord("}"): 100}}, r"\{\}"),
    ]:
        [reply] = generate(text="a", sampling_params=parameters)
        assert re.fullmatch(pattern, client.detokenize(reply.complete.output_ids[:-1]))


def test_half_a_character_at_the_prompts_end_stays_out_of_the_text(group):
    assert group.client.generate([0xD3], structured_outputs={"regex": "a"}).text == "a"


def test_the_python_client(group):
    with Client(group.address, timeout_s=60) as client:
        check_instance(ORDER, client.generate("a", json_schema=ORDER).result().text)
        assert client.chat(HELLO, choice=["yes", "no"]).result().text in ("yes", "no")
        named = {"function": {"name": "order"}}
        call = client.chat(HELLO, variables={"tools": TOOLS}, tool_choice=named).result().text
        assert call.startswith("<tool_call>") and '"name": "order"' in call
        with pytest.raises(TypeError, match="only one of"):
            client.generate("a", regex="a", json_object=True)


def test_the_commands(group, folder, tmp_path):
    def generate(*options):
        return lockstep("generate", "--server", group.address, "--prompt", "a", *options)

    (tmp_path / "order.json").write_text(json.dumps(ORDER, indent=2), "utf-8-sig")
    for schema in [tmp_path / "order.json", json.dumps(ORDER)]:
        check_instance(ORDER, generate("--json-schema", schema).stdout)
    assert generate("--choice", "yes", "--choice", "no").stdout in ("yes\n", "no\n")
    assert generate("--regex", "a{3}").stdout == "aaa\n"
    assert generate("--json-object", "--max-tokens", 1).stdout == "{\n"
    for options, cause in [
        (["--json-schema", tmp_path / "none"], "No such file"),
        (["--json-schema", '{"if": {}}'], "if at #"),
        (["--json-object", "--regex", "a"], "only one of"),
    ]:
        done = generate(*options)
        assert done.returncode == 2 and cause in done.stderr

    line = {"custom_id": "a", "url": CHAT, "body": {"messages": HELLO, **schema_request(ORDER)}}
    (tmp_path / "in").write_text(json.dumps(line))
    files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    assert lockstep("batch", "--model", folder, "--device", "cpu", *files).returncode == 0
    body = json.loads((tmp_path / "out").read_text())["response"]["body"]
    check_instance(ORDER, body["choices"][0]["message"]["content"])
