"""Generate, score and chat with a Lockstep inference group."""

from lockstep_client.client import Client, Options
from lockstep_client.errors import CallError, LockstepError, TemplateError
from lockstep_client.results import Completion, Score, Status, TokenLogprob, Usage
from lockstep_client.stream import Stream
from lockstep_client.template import ChatTemplate, Message

__all__ = [
    "CallError",
    "ChatTemplate",
    "Client",
    "Completion",
    "LockstepError",
    "Message",
    "Options",
    "Score",
    "Status",
    "Stream",
    "TemplateError",
    "TokenLogprob",
    "Usage",
]
