"""lockstep-chat: a conversation in the terminal."""

import argparse
import contextlib
import functools
import io
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from lockstep_client import ChatTemplate, Client, Message, Options, Stream
from lockstep_client.cli.command import STOP_SIGNALS, Command, printable, say
from lockstep_client.cli.processes import own_group

KEYS = "Ctrl-C stops a reply, /clear forgets the conversation, Ctrl-D leaves."
# Old turns are forgotten until this share of the context is free for the reply.
REPLY_SHARE = 1 / 4


@contextlib.contextmanager
def _stopped_by_signals(start: Callable[[], Stream]) -> Iterator[Stream]:
    """A signal cancels the stream at once, but takes its usual effect only after the block.

    An exception that is raised in the middle of gRPC's code can leave its locks held for good.
    """
    caught: list[int] = []
    stream = None

    def on_signal(number: int, _: object) -> None:
        caught.append(number)
        if stream:
            threading.Thread(target=stream.close).start()

    usual = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, *STOP_SIGNALS)}
    try:
        with start() as stream:
            if caught:
                stream.close()
            yield stream
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[-1])


class Conversation:
    def __init__(self, client: Client, options: argparse.Namespace) -> None:
        self._client = client
        self._template_name = options.template_name
        self._opening: list[Message] = []
        if options.system is not None:
            self._opening.append({"role": "system", "content": options.system})
        self._max_tokens = options.max_tokens
        self._sampling: Options = {
            "temperature": options.temperature,
            "top_p": options.top_p,
            "seed": options.seed,
        }
        self._max_context = client.status().max_context
        self.turns: list[Message] = []

    def _fit(self, question: Message) -> tuple[list[Message], int]:
        """The latest turns that leave room for a reply, and the tokens that are free after them."""
        turns = [*self.turns, question]
        while True:
            prompt = self._client.chat_prompt(self._opening + turns, self._template_name)
            room = self._max_context - len(prompt)
            if room >= self._max_context * REPLY_SHARE or len(turns) == 1:
                return turns, room
            del turns[:2]

    def answer(self, text: str) -> None:
        turns, room = self._fit({"role": "user", "content": text})
        if room < 1:
            say(f"[that does not fit the model's context of {self._max_context} tokens]")
            return
        if len(turns) <= len(self.turns):
            say("[the context is full, so the oldest turns are forgotten]")
        options: Options = {**self._sampling, "max_tokens": min(self._max_tokens or room, room)}
        reply = {"role": "assistant", "content": ""}
        self.turns = [*turns, reply]  # One that is stopped counts as far as it got.
        messages = self._opening + turns
        start = functools.partial(self._client.chat, messages, self._template_name, **options)
        try:
            with _stopped_by_signals(start) as stream:
                for piece in stream:
                    new = piece.text if reply["content"] else piece.text.lstrip()
                    reply["content"] += new
                    print(printable(new), end="", flush=True)
        finally:
            print(flush=True)
        if piece.finish_reason == "length":
            say("[cut off at the token limit]")


def _prepare_terminal() -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # Gives input() line editing and history.

            readline.parse_and_bind("set enable-bracketed-paste on")  # A paste is one message.


def _converse(conversation: Conversation) -> None:
    """Without a terminal, each line of standard input is a message and Ctrl-C ends it all."""
    is_interactive = sys.stdin.isatty()
    while True:
        line = ""
        try:
            if is_interactive:
                say("")
            line = input("> " if is_interactive else "").strip()
            if line == "/clear":
                conversation.turns.clear()
            elif line in ("/exit", "/quit"):
                return
            elif line:
                conversation.answer(line)
        except EOFError:
            if is_interactive:
                say("")
            return
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            say("[stopped]" if line else f"\n{KEYS}")


def _connect(options: argparse.Namespace, stack: contextlib.ExitStack) -> Client:
    if options.server is None:
        if options.tls or options.tls_ca or options.api_key_file:
            raise ValueError("--tls, --tls-ca and --api-key-file go with --server")
        key = secrets.token_hex()  # So that the group is this command's alone.
        address = stack.enter_context(own_group(options, key, "--max-batch", "1")).address
    elif options.model or options.tp or options.serve:
        raise ValueError("give either --server, or --model and the options of a group")
    else:
        address = options.server
        key = options.api_key_file and options.api_key_file.read_text("utf-8-sig")
    template = options.template_from and ChatTemplate.from_checkpoint(options.template_from)
    tls = options.tls_ca or options.tls
    return stack.enter_context(Client(address, api_key=key, tls=tls, template=template))


def _chat(options: argparse.Namespace) -> None:
    if options.max_tokens is not None and options.max_tokens < 1:
        raise ValueError("--max-tokens must be at least 1")
    _prepare_terminal()
    with contextlib.ExitStack() as stack:
        client = _connect(options, stack)
        conversation = Conversation(client, options)
        client.chat_template()  # A model without one fails now, not after the first message.
        if sys.stdin.isatty():
            say(f"Chatting with {client.status().model}. {KEYS}")
        _converse(conversation)


def main() -> None:
    command = Command(
        "lockstep-chat",
        "Chat with a server, or with a group of this command's own.",
        "--system 'Answer in one sentence.' --temperature 0",
    )
    add = command.add_argument
    add("--server", metavar="HOST:PORT", help="a running group, in place of --model")
    add("--system", metavar="TEXT", help="the system message (default: the template's, if any)")
    add("--max-tokens", type=int, metavar="N", help="in a reply (default: what fits)")
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: the checkpoint's)")
    add("--top-p", type=float, metavar="P", help="nucleus sampling (default: the checkpoint's)")
    add("--seed", type=int, metavar="N", help="makes replies repeatable (default: a fresh one)")
    add("--template-name", metavar="NAME", help="one of several chat templates (default: default)")
    add("--template-from", metavar="FOLDER", help="use another checkpoint's chat template")
    add("--api-key-file", type=Path, metavar="PATH", help="the key (default: LOCKSTEP_API_KEY)")
    add("--tls", action="store_true", help="connect over TLS, trusting the public authorities")
    add("--tls-ca", metavar="PATH", help="the same, trusting these PEM certificates")
    command.run(_chat)
