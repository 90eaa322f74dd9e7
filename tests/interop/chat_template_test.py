"""The client's prompts against those of transformers' apply_chat_template."""

import json
import lzma
import shutil

import pytest
from lockstep_client import ChatTemplate, Client
from transformers import AutoTokenizer

from tests.support.checkpoint import CONFIG, make_tokenizer
from tests.support.program import Group, public_data

MESSAGES = [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "What is {{ 1 }} < 2 in 日本語?\r\n"},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "And now? 🙂"},
]
TOOLS = [{"type": "function", "function": {"name": "météo", "description": "<a> & 'b'"}}]
# Everything that transformers adds to Jinja, or sets otherwise.
EXERCISE = """\
{{ bos_token }}{{ pad_token }}|{{ unk_token }}|{{ image_token }}|{{ strftime_now('%C') }}
  {% set seen = namespace(count=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% if seen.count == 2 %}{% break %}{% endif %}
    {% set seen.count = seen.count + 1 %}
    {% generation %}
        {% set hidden = 1 %}
{{ loop.index }} {{ message.content.strip() | upper }}{{ eos_token }}
    {% endgeneration %}
{{ hidden is defined }}
{% endfor %}
{{ tools | tojson }} {{ tools | tojson(indent=2, sort_keys=true) }} {{ tools | tojson(true) }}
{{ documents is none }} {{ enable_thinking is defined }} {{ add_generation_prompt }}
"""
NAMED = {"default": EXERCISE, "tool_use": "{{ tools | length }}", "rag": "{{ documents[0].text }}"}
TOKENS = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}}
LAYOUTS = {
    "in the configuration": {"tokenizer_config.json": {**TOKENS, "chat_template": EXERCISE}},
    "named in the configuration": {
        "tokenizer_config.json": {
            "extra_special_tokens": {"image_token": "</s>"},
            "chat_template": [{"name": name, "template": text} for name, text in NAMED.items()],
        },
    },
    "in files": {
        "tokenizer_config.json": {**TOKENS, "image_token": "<s>", "chat_template": "stale"},
        "chat_template.jinja": EXERCISE.replace("\n", "\r\n"),
        "additional_chat_templates/rag.jinja": NAMED["rag"],
    },
    "with a map of tokens": {
        "tokenizer_config.json": {**TOKENS, "chat_template": EXERCISE},
        "special_tokens_map.json": {"bos_token": "</s>", "pad_token": {"content": "<s>"}},
    },
    "with a map that is out of use": {
        "tokenizer_config.json": {**TOKENS, "chat_template": EXERCISE, "added_tokens_decoder": {}},
        "special_tokens_map.json": {"bos_token": "</s>"},
    },
}
CALLS = [{}, {"tools": TOOLS}, {"add_generation_prompt": False, "enable_thinking": False}]


def expected(tokenizer, messages, tokenize=False, **variables):
    variables = {"add_generation_prompt": True, **variables}
    return tokenizer.apply_chat_template(
        messages, tokenize=tokenize, return_dict=False, **variables
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_text_is_the_same(layout, tmp_path):
    make_tokenizer().save(str(tmp_path / "tokenizer.json"))
    for name, content in LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content) if name.endswith(".json") else content)
    ours, theirs = ChatTemplate.from_checkpoint(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    for variables in CALLS:
        assert ours.render(MESSAGES, **variables) == expected(theirs, MESSAGES, **variables)
    if isinstance(theirs.chat_template, dict):
        documents = [{"text": "sea"}]
        rendered = ours.render(MESSAGES, "rag", documents=documents)
        assert rendered == expected(theirs, MESSAGES, chat_template="rag", documents=documents)


@pytest.mark.parametrize("name", ["llama-3", "qwen2"])
def test_the_ids_are_the_same_for_public_models(name, tmp_path):
    source = public_data(f"tokenizers/{name}")
    shutil.copy(source / "tokenizer_config.json", tmp_path)
    with lzma.open(source / "tokenizer.json.xz") as packed:
        (tmp_path / "tokenizer.json").write_bytes(packed.read())
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"vocab_size": len(theirs)}))
    with Group(tmp_path, random_weights=True) as group, Client(group.address) as client:
        for messages in (MESSAGES, MESSAGES[1:2]):
            assert client.chat_prompt(messages) == expected(theirs, messages, tokenize=True)
