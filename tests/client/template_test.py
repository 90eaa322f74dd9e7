"""Finding a checkpoint's chat template, and failing clearly. interop/ checks what is rendered."""

import json
import zipfile

import pytest
from lockstep_client import ChatTemplate, TemplateError

MESSAGES = [{"role": "user", "content": "{{ 6 * 7 }} <b>"}]
NAMED = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]


@pytest.fixture(params=["folder", "archive"])
def load(request, tmp_path):
    def load(files):
        with zipfile.ZipFile(tmp_path / "files.zip", "w") as archive:
            for name, content in files.items():
                archive.writestr(name, json.dumps(content) if type(content) is dict else content)
            archive.extractall(tmp_path)
        in_archive = request.param == "archive"
        return ChatTemplate.from_checkpoint(
            zipfile.Path(tmp_path / "files.zip") if in_archive else tmp_path
        )

    return load


def test_files_come_before_the_configuration(load):
    template = load(
        {
            "tokenizer_config.json": {"chat_template": NAMED, "bos_token": {"content": "<s>"}},
            "chat_template.jinja": "\ufeff{{ bos_token }}file",
            "additional_chat_templates/rag.jinja": "{{ documents[0] }}",
        }
    )
    assert template.render(MESSAGES, tools=[]) == "<s>file"
    assert template.render(MESSAGES, "rag", documents=["é"]) == "é"


def test_tools_choose_their_template(load):
    template = load({"tokenizer_config.json": {"chat_template": NAMED}})
    assert (template.render(MESSAGES), template.render(MESSAGES, tools=[])) == ("plain", "tools")
    with pytest.raises(TemplateError, match=r"'rag'.*'default', 'tool_use'"):
        template.render(MESSAGES, "rag")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.json": "{}"}, "no chat template"),
        ({"tokenizer_config.json": {"chat_template": None}}, "no chat template"),
        ({"tokenizer_config.json": "{"}, "tokenizer_config.json is not JSON"),
        ({"tokenizer_config.json": "[]"}, "JSON object"),
        ({"tokenizer_config.json": {"chat_template": ["text"]}}, "list of named templates"),
        ({"chat_template.jinja": b"\xff"}, "chat_template.jinja is not UTF-8"),
    ],
)
def test_bad_files_are_named(load, files, cause):
    with pytest.raises(TemplateError, match=cause):
        load(files)


def test_a_message_is_not_a_template():
    assert ChatTemplate("{{ messages[0].content }}").render(MESSAGES) == "{{ 6 * 7 }} <b>"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{{ messages[0].content + 1 }}", "concatenate"),
        ("{{ raise_exception.__globals__.os.getpid() }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox(source, cause):
    with pytest.raises(TemplateError, match=cause):
        ChatTemplate(source).render(MESSAGES)
