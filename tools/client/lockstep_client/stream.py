"""A completion that is on its way."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, cast

import grpc

from lockstep_client import wire
from lockstep_client.errors import CallError
from lockstep_client.results import Completion, FinishReason, TokenLogprob, Usage

# Gives the fields of a call, and the id that ends its turn.
Request = Callable[[], Awaitable[tuple[dict[str, Any], int | None]]]


def _logprobs(entries: Any) -> list[TokenLogprob]:
    return [
        TokenLogprob(entry.id, entry.logprob, {other.id: other.logprob for other in entry.top})
        for entry in entries
    ]


def _join(pieces: list[Completion]) -> Completion:
    return Completion(
        text="".join(piece.text for piece in pieces),
        token_ids=[token for piece in pieces for token in piece.token_ids],
        logprobs=[entry for piece in pieces for entry in piece.logprobs],
        prompt_logprobs=[entry for piece in pieces for entry in piece.prompt_logprobs],
        finish_reason=pieces[-1].finish_reason,
        usage=pieces[-1].usage,
        index=pieces[-1].index,
    )


def _only(choices: list[Completion]) -> Completion:
    if len(choices) > 1:
        raise ValueError(f"there are {len(choices)} choices: call results()")
    return choices[0]


class _Choices:
    """The pieces so far of each choice."""

    def __init__(self, end_of_turn_id: int | None = None) -> None:
        self.end_of_turn_id = end_of_turn_id
        self._pieces: dict[int, list[Completion]] = {}
        self._last_ids: dict[int, int] = {}

    def add(self, reply: Any) -> Completion:
        if reply.token_ids:
            self._last_ids[reply.index] = reply.token_ids[-1]
        piece = Completion(
            text=reply.text,
            token_ids=list(reply.token_ids),
            logprobs=_logprobs(reply.logprobs),
            prompt_logprobs=_logprobs(reply.prompt_logprobs),
            finish_reason=self._finish_reason(reply) if reply.finish_reason else None,
            usage=wire.copy_fields(Usage, reply.usage) if reply.finish_reason else None,
            index=reply.index,
        )
        self._pieces.setdefault(piece.index, []).append(piece)
        return piece

    def _finish_reason(self, reply: Any) -> FinishReason:
        reason = wire.enum_name(reply, "finish_reason").removeprefix("FINISH_REASON_").lower()
        ends_turn = reason == "stop" and self._last_ids.get(reply.index) == self.end_of_turn_id
        return "end_of_sequence" if ends_turn else cast(FinishReason, reason)

    def joined(self) -> list[Completion]:
        return [_join(pieces) for _, pieces in sorted(self._pieces.items())]


class Stream(Iterator[Completion]):
    """Yields pieces as they are made. Closing it, or leaving its `with`, ends the request."""

    def __init__(self, call: Any, end_of_turn_id: int | None = None) -> None:
        self._call = call
        self._choices = _Choices(end_of_turn_id)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Completion:
        with wire.translating_errors():
            return self._choices.add(next(self._call))

    def close(self) -> None:
        self._call.cancel()

    def results(self) -> list[Completion]:
        """Waits for the end, and joins each choice's pieces, with those that were already read."""
        with self:
            for _ in self:
                pass
        return self._choices.joined()

    def result(self) -> Completion:
        """The same, for a request of one choice."""
        return _only(self.results())


class AsyncStream(AsyncIterator[Completion]):
    """A Stream for asyncio. Cancelling the task that reads it ends the request too."""

    def __init__(self, connection: wire.Connection, request: Request) -> None:
        self._connection = connection
        self._choices = _Choices()
        self._call: Any = None
        self._is_closed = False
        self._start = asyncio.create_task(self._send(request))

    async def _send(self, request: Request) -> None:
        fields, self._choices.end_of_turn_id = await request()
        self._call = self._connection.call(wire.INFERENCE, "Generate", **fields)

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def __anext__(self) -> Completion:
        try:
            await self._start
            with wire.translating_errors():
                reply = await self._call.read()
        except asyncio.CancelledError:
            # gRPC reports a closed call in this way, which would pass for the reader's own end.
            if self._is_closed:
                raise CallError("CANCELLED", "the stream or its client was closed") from None
            self.close()
            raise
        if reply is grpc.aio.EOF:
            raise StopAsyncIteration
        return self._choices.add(reply)

    def close(self) -> None:
        self._is_closed = True
        (self._call or self._start).cancel()

    async def results(self) -> list[Completion]:
        """Waits for the end, and joins each choice's pieces, with those that were already read."""
        async with self:
            async for _ in self:
                pass
        return self._choices.joined()

    async def result(self) -> Completion:
        """The same, for a request of one choice."""
        return _only(await self.results())
