"""What calls return, as plain data."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["end_of_sequence", "stop", "length"]


@dataclass(frozen=True)
class TokenLogprob:
    id: int
    logprob: float
    top: dict[int, float]
    """Log-probabilities of the likeliest ids at this position, likeliest first."""


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    """Under `--speculate`: those of the drafted tokens that are in the completion."""


@dataclass(frozen=True)
class Completion:
    """A whole completion, or a piece of one. Only its last piece has a reason and the usage."""

    text: str
    token_ids: list[int]
    logprobs: list[TokenLogprob]
    prompt_logprobs: list[TokenLogprob]
    finish_reason: FinishReason | None
    usage: Usage | None
    index: int = 0
    """Which of the request's `n` choices it is."""


@dataclass(frozen=True)
class Score:
    tokens: list[TokenLogprob]

    @property
    def logprob(self) -> float:
        return sum(token.logprob for token in self.tokens)

    @property
    def is_greedy(self) -> bool:
        """Whether each token is the likeliest at its position."""
        return all(token.id in token.top for token in self.tokens)


@dataclass(frozen=True)
class Status:
    model: str
    version: str
    max_context: int
    vocab_size: int
    running_requests: int
    waiting_requests: int
    kv_tokens_total: int
    kv_tokens_used: int
    open_calls: int = 0
    checkpoint: str = ""
    """The folder on rank 0's host whose weights serve."""
    reloads: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0


@dataclass(frozen=True)
class Reload:
    """New requests were held back while earlier ones ended, and then while the weights loaded."""

    checkpoint: str
    wait_s: float
    load_s: float
