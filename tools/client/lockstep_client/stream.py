"""A completion that is on its way."""

from collections.abc import Iterator
from typing import Any, cast

from lockstep_client import wire
from lockstep_client.results import Completion, FinishReason, TokenLogprob, Usage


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


class Stream(Iterator[Completion]):
    """Yields pieces as they are made. Closing it, or leaving its `with`, ends the request."""

    def __init__(self, call: Any, end_of_turn_id: int | None = None) -> None:
        self._call = call
        self._end_of_turn_id = end_of_turn_id
        self._pieces: dict[int, list[Completion]] = {}
        self._last_ids: dict[int, int] = {}

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Completion:
        with wire.translating_errors():
            reply = next(self._call)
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
        ends_turn = reason == "stop" and self._last_ids.get(reply.index) == self._end_of_turn_id
        return "end_of_sequence" if ends_turn else cast(FinishReason, reason)

    def close(self) -> None:
        self._call.cancel()

    def results(self) -> list[Completion]:
        """Waits for the end, and joins each choice's pieces, with those that were already read."""
        with self:
            for _ in self:
                pass
        return [_join(pieces) for _, pieces in sorted(self._pieces.items())]

    def result(self) -> Completion:
        """The same, for a request of one choice."""
        first, *others = self.results()
        if others:
            raise ValueError(f"there are {1 + len(others)} choices: call results()")
        return first
