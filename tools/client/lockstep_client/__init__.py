"""Generate, score and chat with a Lockstep inference group."""

from lockstep_client.async_client import AsyncClient
from lockstep_client.client import Client
from lockstep_client.errors import CallError, LockstepError, TemplateError
from lockstep_client.payloads import Options
from lockstep_client.results import Completion, Reload, Score, Status, TokenLogprob, Usage
from lockstep_client.stream import AsyncStream, Stream
from lockstep_client.template import ChatTemplate, Message

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "CallError",
    "ChatTemplate",
    "Client",
    "Completion",
    "LockstepError",
    "Message",
    "Options",
    "Reload",
    "Score",
    "Status",
    "Stream",
    "TemplateError",
    "TokenLogprob",
    "Usage",
]
