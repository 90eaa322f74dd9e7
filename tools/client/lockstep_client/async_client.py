"""A connection to one group, for asyncio."""

import asyncio
import os
import weakref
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
from lockstep_client.stream import AsyncStream, Request
from lockstep_client.template import ChatTemplate, Message
from lockstep_client.wire import INFERENCE, VLLM_ENGINE


class AsyncClient:
    """Client, for the tasks of one event loop.

    `generate` and `chat` start their request and return its stream; the other methods are awaited.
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
        self._connection = wire.Connection(grpc.aio, address, api_key, tls, timeout_s)
        self._template = template
        self._template_lock = asyncio.Lock()
        self._streams: weakref.WeakSet[AsyncStream] = weakref.WeakSet()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Also ends the requests that are still running."""
        for stream in self._streams:  # Closing the channel would leave them open.
            stream.close()
        await self._connection.close()

    async def status(self) -> Status:
        return wire.copy_fields(Status, await self._call("GetStatus"))

    async def reload(self, model: str | os.PathLike[str]) -> Reload:
        return wire.copy_fields(Reload, await self._call("Reload", model=os.fspath(model)))

    async def tokenize(self, text: str, add_special_tokens: bool = False) -> list[int]:
        reply = await self._call("Tokenize", text=text, add_special_tokens=add_special_tokens)
        return list(reply.ids)

    async def detokenize(self, ids: Sequence[int]) -> str:
        return str((await self._call("Detokenize", ids=ids)).text)

    def generate(self, prompt: str | Sequence[int], **options: Unpack[Options]) -> AsyncStream:
        return self._start(generate_fields(prompt, options))

    async def score(self, context: str | Sequence[int], continuation: str | Sequence[int]) -> Score:
        if isinstance(context, str) and isinstance(continuation, str):
            ids = await self.tokenize(context + continuation, add_special_tokens=True)
            context_ids = await self.tokenize(context, add_special_tokens=True)
        else:
            ids = join_ids(context, continuation)
            context_ids = ids[: len(context)]
        return Score((await self._start(score_fields(context_ids, ids)).result()).prompt_logprobs)

    async def chat_template(self) -> ChatTemplate:
        async with self._template_lock:
            if self._template is None:
                call = self._connection.call(VLLM_ENGINE, "GetTokenizer")
                with wire.translating_errors():
                    chunks = [chunk async for chunk in call]
                self._template = await asyncio.to_thread(template_from_chunks, chunks)
            return self._template

    async def chat_prompt(
        self,
        messages: Sequence[Message],
        template_name: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        template = await self.chat_template()
        return await self.tokenize(template.render(messages, template_name, **variables or {}))

    def chat(
        self,
        messages: Sequence[Message],
        template_name: str | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> AsyncStream:
        messages = list(messages)  # The caller may append to its own before the request is made.

        async def request() -> tuple[dict[str, Any], int | None]:
            prompt = await self.chat_prompt(messages, template_name, variables)
            eos_token = (await self.chat_template()).special_tokens.get("eos_token", "")
            return chat_fields(prompt, await self.tokenize(eos_token), variables, options)

        return self._open(request)

    def _start(self, fields: dict[str, Any]) -> AsyncStream:
        async def request() -> tuple[dict[str, Any], None]:
            return fields, None

        return self._open(request)

    def _open(self, request: Request) -> AsyncStream:
        stream = AsyncStream(self._connection, request)
        self._streams.add(stream)
        return stream

    async def _call(self, name: str, **fields: Any) -> Any:
        with wire.translating_errors():
            return await self._connection.call(INFERENCE, name, **fields)
