"""A checkpoint that thinks and calls a tool if its last message ends in CALL's last letter."""

import json

from tests.support.checkpoint import EOS, make_tokenizer, recite, write_checkpoint

CALL, GREETING, ENDLESS = "Weather? T", "Say H", "Go on: x"
THOUGHT, REMARK, GREETING_REPLY = 'I need\n"it".', "Let me see.", "owdy"
ARGUMENTS = {"city": "Paris"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "get", "description": "The weather.", "parameters": SCHEMA}

_PIECES = ["<think>", "I need\n", '"it".', "</think>", "Let me", " see.", "<tool_call>"]
_PIECES += ['{"name": "get", "arguments": {\n"city', '": "Paris"}}', "</tool_call>"]
THINK_ID = make_tokenizer().get_vocab_size() + 2  # After the two markers of a call.

# With `show`, it refuses with that one of its inputs as the reason.
TEMPLATE = """\
{#- The model writes <think> and <tool_call>. #}
{%- if show is defined %}
  {%- set inputs = [[enable_thinking | default(none), add_generation_prompt], tools] + messages %}
  {{- raise_exception('<<' ~ (inputs[show] | tojson if show < inputs | length else '') ~ '>>') }}
{%- endif %}
{%- for message in messages %}({{ message.role }}){{ message.content }}{% endfor %}"""


def write_scripted_agent(folder):
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.add_tokens([piece for piece in _PIECES if "tool_call>" not in piece])
    scripts = [[ord("T"), *map(tokenizer.token_to_id, _PIECES), EOS], [*b"Howdy", EOS], [*b"xzx"]]
    write_checkpoint(folder, recite(*scripts), max_position_embeddings=1 << 17)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder
