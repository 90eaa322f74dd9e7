"""A checkpoint with a chat template, whose reply depends on how the last message ends."""

import json

from tests.support.checkpoint import EOS, recite, write_checkpoint

GREETING, ENDLESS, HOSTILE, COUNT = "Say H", "Go on: x", "Misbehave!", "How many messages?"
GREETING_REPLY = "owdy"
# Clear the screen, in the 7-bit and the 8-bit spelling, and ring the bell.
HOSTILE_REPLY = "\x1b[2J\x9b\x07"
# To COUNT, by the number of messages that the template was given.
COUNT_REPLIES = {1: "A", 3: "B", 4: "C", 5: "F"}

TEMPLATE = """\
{{ bos_token }}
{%- for message in messages %}({{ message['role'] }}){{ message['content'] }}{{ eos_token }}
{%- endfor %}
{%- set last = messages[-1]['content'][-1] %}
{{- messages | length if last == '?' else last }}"""


def prompt_for(text):
    """What TEMPLATE makes of one message from the user."""
    return f"<s>(user){text}</s>{text[-1]}"


def write_chat_model(folder, **changes):
    """Its context takes minutes to fill, so that a reply to ENDLESS can be caught on its way."""
    scripts = [
        [*("H" + GREETING_REPLY).encode(), EOS],
        [*b"xzx"],
        [*("!" + HOSTILE_REPLY).encode(), EOS],
        *([*f"{count}{reply}".encode(), EOS] for count, reply in COUNT_REPLIES.items()),
    ]
    write_checkpoint(folder, recite(*scripts), max_position_embeddings=1 << 17, **changes)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
