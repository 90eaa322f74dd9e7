"""A connection to one group."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import grpc
from typing_extensions import Unpack

from lockstep_client import wire
from lockstep_client.payloads import (
    Options,
    chat_fields,
    generate_fields,
    join_ids,
    score_fields,
    template_from_chunks,
)
from lockstep_client.results import Reload, Score, Status
from lockstep_client.stream import Stream
from lockstep_client.template import ChatTemplate, Message
from lockstep_client.wire import INFERENCE, VLLM_ENGINE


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
        self._connection = wire.Connection(grpc, address, api_key, tls, timeout_s)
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

    def reload(self, model: str | os.PathLike[str]) -> Reload:
        """Returns once the weights in that folder serve.

        The path is one on the server: absolute, or relative to its --reload-root.
        """
        reply = self._connection.call(INFERENCE, "Reload", model=os.fspath(model))
        return wire.copy_fields(Reload, reply)

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[int]:
        fields = {"text": text, "add_special_tokens": add_special_tokens}
        return list(self._connection.call(INFERENCE, "Tokenize", **fields).ids)

    def detokenize(self, ids: Sequence[int]) -> str:
        return str(self._connection.call(INFERENCE, "Detokenize", ids=ids).text)

    def generate(self, prompt: str | Sequence[int], **options: Unpack[Options]) -> Stream:
        """Continues text, which gets the model's special tokens, or ids, exactly as given."""
        return self._start(generate_fields(prompt, options))

    def score(self, context: str | Sequence[int], continuation: str | Sequence[int]) -> Score:
        """How likely the continuation is after the context. Both are text, or both are ids.

        Text is tokenized as a whole, so a token that spans the join counts as continuation.
        """
        if isinstance(context, str) and isinstance(continuation, str):
            ids = self.tokenize(context + continuation, add_special_tokens=True)
            context_ids = self.tokenize(context, add_special_tokens=True)
        else:
            ids = join_ids(context, continuation)
            context_ids = ids[: len(context)]
        return Score(self._start(score_fields(context_ids, ids)).result().prompt_logprobs)

    def chat_template(self) -> ChatTemplate:
        """The checkpoint's, which is fetched from the server once."""
        if self._template is None:
            with wire.translating_errors():
                chunks = list(self._connection.call(VLLM_ENGINE, "GetTokenizer"))
            self._template = template_from_chunks(chunks)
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
        eos_ids = self.tokenize(self.chat_template().special_tokens.get("eos_token", ""))
        return self._start(*chat_fields(prompt, eos_ids, variables, options))

    def _start(self, fields: dict[str, Any], end_of_turn_id: int | None = None) -> Stream:
        return Stream(self._connection.call(INFERENCE, "Generate", **fields), end_of_turn_id)
