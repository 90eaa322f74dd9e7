"""`lockstep render`: finding a checkpoint's template, and what it is given of a request."""

import json
import os

import pytest

from tests.support.program import error_line, lockstep

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


@pytest.fixture
def run(tmp_path):
    def run(files, *options, **request):
        for name, contents in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            text = contents if isinstance(contents, str) else json.dumps(contents)
            (tmp_path / name).write_text(text)
        body = json.dumps({"messages": HI, **request})
        return lockstep("render", "--model", tmp_path, *options, stdin=body)

    return run


@pytest.fixture
def render(run):
    def render(template, *options, **request):
        files = {"chat_template.jinja": template} if isinstance(template, str) else template
        done = run(files, *options, **request)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return render


def test_where_the_template_comes_from(render, tmp_path):
    assert render({"chat_template.json": {"chat_template": "processor"}}) == "processor"
    assert render({"tokenizer_config.json": {"chat_template": "config"}}) == "config"
    named = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
    assert render({"tokenizer_config.json": {"chat_template": named}}) == "default"
    assert render({}, tools=TOOLS) == "tool_use"
    assert render("file\n") == render({}, tools=TOOLS) == "file"
    assert render({"additional_chat_templates/tool_use.jinja": "other"}, tools=TOOLS) == "other"
    assert render({}, tools=[]) == "file"
    assert render({"own": "own"}, "--chat-template", tmp_path / "own", tools=TOOLS) == "own"


def test_special_tokens(render):
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
    files = {
        "chat_template.jinja": "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ image }}",
        "tokenizer_config.json": settings | {"extra_special_tokens": {"image": "<i>"}},
    }
    assert render(files) == "<s></s><i>"
    assert render({"special_tokens_map.json": {"eos_token": "<e>"}}) == "<s><e><i>"
    assert render({"tokenizer_config.json": settings | {"added_tokens_decoder": {}}}) == "<s></s>"
    assert render({}, chat_template_kwargs={"bos_token": "["}) == "[</s>"


def test_variables(render):
    template = "{{ add_generation_prompt }} {{ tools }} {{ documents }} {{ x }} {{ model }}"
    assert render(template, model="m", tools=None) == "True None None  "
    kwargs = {"x": {"b": 3, "a": 3.0, "c": "\0"}}
    request = {"add_generation_prompt": False, "documents": [{}], "chat_template_kwargs": kwargs}
    assert render(template, **request) == f"False None [{{}}] {kwargs['x']} "


def test_messages_in_openais_form(render):
    def calling(*arguments):
        calls = [{"id": "1", "function": {"name": "f", "arguments": each}} for each in arguments]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    given = [
        {"role": "developer", "content": PARTS, "name": None},
        calling('{"b": 1, "a": 2.0}', "", "{cut", {"c": 3}),
        {"role": "assistant", "content": "c", "tool_calls": [], "reasoning": "r"},
    ]
    expected = [
        {"role": "system", "content": "a\nb"},
        calling({"b": 1, "a": 2.0}, {}, "{cut", {"c": 3}),
        {"role": "assistant", "content": "c", "reasoning": "r", "reasoning_content": "r"},
    ]
    assert render("{{ messages }}", messages=given) == repr(expected)
    assert render("{{ messages[0].role == 'developer' }}", messages=given) == "True"


def test_a_template_that_knows_parts_gets_them_but_for_a_tools(render):
    template = """{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}
        {{- m.content | join(attribute='text') }}{% endif %};{% endfor %}"""
    messages = [{"role": role, "content": PARTS} for role in ("user", "tool")]
    assert render(template, messages=messages) == "ab;a\nb;"


@pytest.mark.parametrize(("filter", "end"), [("string", "So \u3000"), ("trim", "So")])
def test_continuing_the_last_message(render, filter, end):
    template = f"{{% for m in messages %}}{{{{ m.content | {filter} }}}}</s>{{% endfor %}}"
    messages = [*HI, {"role": "assistant", "content": "So \u3000"}]
    assert render(template, messages=messages, continue_final_message=True) == "Hi</s>" + end


def saying(**members):
    return {"messages": [*HI, {"role": "user", **members}]}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"messages": []}, "messages must be a list of at least one"),
        ({"messages": ["Hi"]}, "messages[0]: must be an object with a role"),
        (saying(content=1), "messages[1]: content must be a string"),
        (saying(content=[{"type": "image_url"}]), "content[0]: the type 'image_url' is not supp"),
        (saying(tool_calls=[{}]), "messages[1]: tool_calls[0]: must have a function"),
        (
            saying(
                tool_calls=[{"function": {"name": "f", "arguments": "[" + "{}," * 120_000}}] * 2
            ),
            "tool_calls[1]: the conversation has over 1048576 keys and values",
        ),
        ({"tools": {}}, "tools must be a list"),
        ({"tools": ["f"]}, "tools[0] must be an object"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs must be an object"),
        ({"chat_template_kwargs": {"chat_template": ""}}, "cannot replace"),
        ({"add_generation_prompt": 1}, "add_generation_prompt must be a boolean"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "exclude each other"),
        ({"continue_final_message": True}, "the chat template drops the last message"),
        ({"chat_template_kwargs": {"x": "a\nb"}}, "refuses these messages: line 1: a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(run, members, cause):
    files = {"chat_template.jinja": "{{ raise_exception(x) if x }}"}
    assert cause in error_line(run(files, **members), 2)


def test_bad_templates(run, tmp_path):
    assert "no default chat template" in error_line(run({}), 2)
    os.mkfifo(tmp_path / "chat_template.jinja")
    assert "is not a regular file" in error_line(run({}), 2)
    (tmp_path / "chat_template.jinja").unlink()
    for source, cause in [("{% block a %}", "the tag 'block'"), ("version https://git-lfs", "LFS")]:
        assert cause in error_line(run({"chat_template.jinja": source}), 2)
    missing = run({}, "--chat-template", tmp_path / "none")
    assert f"--chat-template: {tmp_path}/none: No such file" in error_line(missing, 2)


def test_input_that_is_no_request(render, tmp_path):
    assert render("") == ""
    for text, cause in [("", "invalid JSON"), ("[]", "is not a JSON object")]:
        assert cause in error_line(lockstep("render", "--model", tmp_path, stdin=text), 2)
