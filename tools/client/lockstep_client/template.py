"""A checkpoint's chat templates, rendered to the same text as transformers gives."""

import datetime
import functools
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from lockstep_client.errors import TemplateError

Message = Mapping[str, Any]
"""Usually {"role": ..., "content": ...}; a template may read more."""

MAX_FILE_BYTES = 16 << 20
_Folder = Path | zipfile.Path


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training. Here it is a plain scope."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        parser.stream.skip()
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would sort the keys and escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> jinja2.Template:
    # A template is a stranger's program.
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    functions: dict[str, Callable[[str], str]] = {
        "raise_exception": _refuse,
        "strftime_now": lambda pattern: datetime.datetime.now().strftime(pattern),
    }
    return sandbox.from_string(source, functions)


def _read_text(file: _Folder) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TemplateError(f"{file.name} is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TemplateError(f"{file.name} is not UTF-8: {error}") from None


def _read_settings(file: _Folder) -> dict[str, Any]:
    try:
        settings = json.loads(_read_text(file)) if file.exists() else {}
    except ValueError as error:
        raise TemplateError(f"{file.name} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise TemplateError(f"{file.name} does not hold a JSON object")
    return settings


def _template_files(folder: _Folder) -> dict[str, str]:
    default, others = folder / "chat_template.jinja", folder / "additional_chat_templates"
    files = {"default": default} if default.exists() else {}
    for file in others.iterdir() if others.is_dir() and others.exists() else ():
        if file.name.endswith(".jinja"):
            files[file.name.removesuffix(".jinja")] = file
    return {name: _read_text(file) for name, file in files.items()}


def _configured_templates(entry: Any) -> dict[str, str]:
    try:
        if isinstance(entry, list):
            return {each["name"]: each["template"] for each in entry}
        return {"default": entry} if isinstance(entry, str) else dict(entry or {})
    except (KeyError, TypeError):
        raise TemplateError(
            "tokenizer_config.json: chat_template is neither text nor a list of named templates"
        ) from None


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    named = {name: value for name, value in settings.items() if name.endswith("_token")}
    if isinstance(settings.get("extra_special_tokens"), dict):
        named |= settings["extra_special_tokens"]
    spelled = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in named.items()
    }
    return {name: text for name, text in spelled.items() if isinstance(text, str)}


class ChatTemplate:
    """`sources` is one Jinja template, or several by name. They see the special tokens."""

    def __init__(
        self, sources: str | Mapping[str, str], special_tokens: Mapping[str, str] | None = None
    ) -> None:
        self.sources = {"default": sources} if isinstance(sources, str) else dict(sources)
        self.special_tokens = dict(special_tokens or {})

    @classmethod
    def from_checkpoint(cls, folder: str | os.PathLike[str] | zipfile.Path) -> "ChatTemplate":
        root = folder if isinstance(folder, zipfile.Path) else Path(folder)
        if not root.is_dir():
            raise TemplateError(f"{root} is not a folder")
        settings = _read_settings(root / "tokenizer_config.json")
        sources = _template_files(root) or _configured_templates(settings.get("chat_template"))
        if not sources:
            raise TemplateError(
                "the checkpoint has no chat template, in chat_template.jinja or "
                "tokenizer_config.json: use a model that was tuned for chat"
            )
        # Only checkpoints older than this key keep their special tokens in a file of their own.
        if "added_tokens_decoder" not in settings:
            settings |= _read_settings(root / "special_tokens_map.json")
        return cls(sources, _special_tokens(settings))

    def render(self, messages: Sequence[Message], name: str | None = None, **variables: Any) -> str:
        """The prompt for the assistant's next turn, unless add_generation_prompt=False.

        Without a name, the template is "tool_use" if there is one and there are `tools`, else
        "default".
        """
        has_tools = variables.get("tools") is not None and "tool_use" in self.sources
        name = name or ("tool_use" if has_tools else "default")
        if name not in self.sources:
            raise TemplateError(f"no chat template is named {name!r}; use one of {[*self.sources]}")
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            template = _compile(self.sources[name])
            return template.render(self.special_tokens | defaults | variables, messages=messages)
        except Exception as error:  # Its expressions can raise whatever Python's can.
            raise TemplateError(f"the chat template {name!r} failed: {error}") from error
