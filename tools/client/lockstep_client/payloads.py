"""What goes into each call and comes out of it, for both clients. Nothing here waits."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from lockstep_client import wire
from lockstep_client.errors import TemplateError
from lockstep_client.template import ChatTemplate


class Options(TypedDict, total=False):
    """The fields of GenerateRequest and Sampling. None leaves one to the checkpoint's default."""

    n: int
    cache_salt: str
    max_tokens: int | None
    min_tokens: int
    stop: str | Sequence[str]
    stop_token_ids: Sequence[int]
    ignore_eos: bool
    logprobs: bool
    top_logprobs: int
    prompt_logprobs: bool
    prompt_logprobs_from: int
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    repetition_penalty: float | None
    frequency_penalty: float
    presence_penalty: float
    logit_bias: Mapping[int, float]
    # At most one of these four, which make up StructuredOutputs.
    json_schema: Mapping[str, Any] | str
    json_object: bool
    regex: str
    choice: Sequence[str]
    # As OpenAI takes them. In a chat, the tools default to those of the template's variables.
    tools: Sequence[Mapping[str, Any]]
    tool_choice: str | Mapping[str, Any]


def _take_structured_outputs(fields: dict[str, Any]) -> dict[str, Any] | None:
    names = ("json_schema", "json_object", "regex", "choice")
    given = {name: fields.pop(name, None) for name in names}
    match [(name, value) for name, value in given.items() if value not in (None, False)]:
        case []:
            return None
        case [("json_schema", schema)]:
            return {"json": schema if isinstance(schema, str) else json.dumps(schema)}
        case [("choice", str())]:
            raise TypeError("choice is a list of texts")
        case [("choice", texts)]:
            return {"choice": {"texts": texts}}
        case [(name, value)]:
            return {name: value}
    raise TypeError(f"give only one of {', '.join(names)}")


def _take_tool_choice(fields: dict[str, Any]) -> dict[str, Any] | None:
    tools, choice = fields.pop("tools", None) or (), fields.pop("tool_choice", None)
    if choice in (None, "none"):
        return None
    message = {"tools": [json.dumps(tool) for tool in tools]}
    match choice:
        case "auto" | "required":
            return {**message, "required": choice == "required"}
        case {"function": {"name": str(name)}} if name:
            return {**message, "name": name}
    raise ValueError('tool_choice is "none", "auto", "required" or {"function": {"name": …}}')


def generate_fields(prompt: str | Sequence[int], options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"there is no option {min(unknown)!r}")
    fields: dict[str, Any] = dict(options)
    if isinstance(prompt, str):
        fields["text"] = prompt
    else:
        fields["tokens"] = {"ids": prompt}
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    fields["structured_outputs"] = _take_structured_outputs(fields)
    fields["tool_choice"] = _take_tool_choice(fields)
    sampling_names = wire.field_names("lockstep.v1.Sampling") & fields.keys()
    fields["sampling"] = {name: fields.pop(name) for name in sampling_names}
    return fields


def _common_length(left: Sequence[int], right: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))


def join_ids(context: str | Sequence[int], continuation: str | Sequence[int]) -> list[int]:
    if isinstance(context, str) or isinstance(continuation, str):
        raise TypeError("the context and the continuation must both be text, or both be ids")
    return [*context, *continuation]


def score_fields(context_ids: Sequence[int], ids: Sequence[int]) -> dict[str, Any]:
    """Scores `ids` from where they part from the context's."""
    first = _common_length(ids, context_ids)
    if first == 0:
        raise ValueError("a first token has no score: give a context of at least one token")
    options: Options = {"prompt_logprobs_from": first, "top_logprobs": 1}
    return generate_fields(ids, options) | {"score_only": True}


def chat_fields(
    prompt: Sequence[int],
    eos_ids: Sequence[int],
    variables: Mapping[str, Any] | None,
    options: Options,
) -> tuple[dict[str, Any], int | None]:
    """With the id that was added to end the turn, if one was.

    Many chat models name that token only in their tokenizer's files, as the `eos_token`.
    """
    if variables and "tool_choice" in options and "tools" not in options:
        options = options | {"tools": variables.get("tools", ())}
    stop_ids = options.get("stop_token_ids", ())
    if len(eos_ids) != 1 or options.get("ignore_eos") or eos_ids[0] in stop_ids:
        return generate_fields(prompt, options), None
    return generate_fields(prompt, options | {"stop_token_ids": [*stop_ids, *eos_ids]}), eos_ids[0]


def template_from_chunks(chunks: Sequence[Any]) -> ChatTemplate:
    bundle = b"".join(chunk.data for chunk in chunks)
    if not chunks or hashlib.sha256(bundle).hexdigest() != chunks[-1].sha256:
        raise TemplateError("the server's tokenizer files do not match their checksum")
    return ChatTemplate.from_checkpoint(zipfile.Path(io.BytesIO(bundle)))
