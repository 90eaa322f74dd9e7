"""A connection to one group."""

import hashlib
import io
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import grpc
from typing_extensions import Unpack

from lockstep_client import wire
from lockstep_client.errors import TemplateError
from lockstep_client.results import Score, Status
from lockstep_client.stream import Stream
from lockstep_client.template import ChatTemplate, Message

INFERENCE = "lockstep.v1.Inference"
VLLM_ENGINE = "vllm.grpc.engine.VllmEngine"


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


def _credentials(tls: bool | str | os.PathLike[str]) -> Any:
    if isinstance(tls, bool):
        return grpc.ssl_channel_credentials() if tls else None
    certificates = Path(tls).read_bytes()
    if b"-----BEGIN CERTIFICATE-----" not in certificates:
        raise ValueError(f"{tls} holds no PEM certificate")
    return grpc.ssl_channel_credentials(certificates)


def _common_length(left: Sequence[int], right: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))


class Client:
    """May be shared between threads, whose requests the group then batches.

    `api_key` defaults to LOCKSTEP_API_KEY. `tls` is True to trust the public authorities, or a file
    of PEM certificates to trust. `timeout_s` limits each call, from its start to its last token.
    `template` replaces the chat template that the server would be asked for.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        api_key: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout_s: float | None = None,
        template: ChatTemplate | None = None,
    ) -> None:
        if not re.fullmatch(r"[^/\s]+:\d+", address):
            raise ValueError(f"{address!r} is not HOST:PORT")
        key = (os.environ.get("LOCKSTEP_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("an API key is printable ASCII")
        self._connection = wire.Connection(address, _credentials(tls), key, timeout_s)
        self._template = template

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also ends the requests that are still running."""
        self._connection.close()

    def status(self) -> Status:
        return wire.copy_fields(Status, self._connection.call(INFERENCE, "GetStatus"))

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[int]:
        fields = {"text": text, "add_special_tokens": add_special_tokens}
        return list(self._connection.call(INFERENCE, "Tokenize", **fields).ids)

    def detokenize(self, ids: Sequence[int]) -> str:
        return str(self._connection.call(INFERENCE, "Detokenize", ids=ids).text)

    def generate(self, prompt: str | Sequence[int], **options: Unpack[Options]) -> Stream:
        """Continues text, which gets the model's special tokens, or ids, exactly as given."""
        return Stream(self._start(prompt, options))

    def score(self, context: str | Sequence[int], continuation: str | Sequence[int]) -> Score:
        """How likely the continuation is after the context. Both are text, or both are ids.

        Text is tokenized as a whole, so a token that spans the join counts as continuation.
        """
        if isinstance(context, str) and isinstance(continuation, str):
            ids = self.tokenize(context + continuation, add_special_tokens=True)
            first = _common_length(ids, self.tokenize(context, add_special_tokens=True))
        elif isinstance(context, str) or isinstance(continuation, str):
            raise TypeError("the context and the continuation must both be text, or both be ids")
        else:
            ids, first = [*context, *continuation], len(context)
        if first == 0:
            raise ValueError("a first token has no score: give a context of at least one token")
        options: Options = {"prompt_logprobs_from": first, "top_logprobs": 1}
        return Score(Stream(self._start(ids, options, score_only=True)).result().prompt_logprobs)

    def chat_template(self) -> ChatTemplate:
        """The checkpoint's, which is fetched from the server once."""
        if self._template is None:
            with wire.translating_errors():
                chunks = list(self._connection.call(VLLM_ENGINE, "GetTokenizer"))
            bundle = b"".join(chunk.data for chunk in chunks)
            if not chunks or hashlib.sha256(bundle).hexdigest() != chunks[-1].sha256:
                raise TemplateError("the server's tokenizer files do not match their checksum")
            self._template = ChatTemplate.from_checkpoint(zipfile.Path(io.BytesIO(bundle)))
        return self._template

    def chat_prompt(
        self,
        messages: Sequence[Message],
        template_name: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The ids that `chat` sends. The template alone decides on BOS, so there are never two."""
        return self.tokenize(
            self.chat_template().render(messages, template_name, **variables or {})
        )

    def chat(
        self,
        messages: Sequence[Message],
        template_name: str | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """The assistant's next turn. `variables` go to the template: tools, enable_thinking, …"""
        prompt = self.chat_prompt(messages, template_name, variables)
        # Many chat models name the token that ends a turn only in their tokenizer's files.
        end_ids = self.tokenize(self.chat_template().special_tokens.get("eos_token", ""))
        stop_ids = options.get("stop_token_ids", ())
        if len(end_ids) != 1 or options.get("ignore_eos") or end_ids[0] in stop_ids:
            return self.generate(prompt, **options)
        options["stop_token_ids"] = [*stop_ids, *end_ids]
        return Stream(self._start(prompt, options), end_of_turn_id=end_ids[0])

    def _start(self, prompt: str | Sequence[int], options: Options, **fields: Any) -> Any:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"there is no option {min(unknown)!r}")
        fields |= options
        if isinstance(prompt, str):
            fields["text"] = prompt
        else:
            fields["tokens"] = {"ids": prompt}
        if isinstance(fields.get("stop"), str):
            fields["stop"] = [fields["stop"]]
        sampling_names = wire.field_names("lockstep.v1.Sampling") & fields.keys()
        sampling = {name: fields.pop(name) for name in sampling_names}
        return self._connection.call(INFERENCE, "Generate", sampling=sampling, **fields)
