"""lockstep-chat, at a terminal and in a pipe."""

import contextlib
import fcntl
import os
import select
import signal
import socket
import subprocess
import termios
import tty

import pytest

from tests.support.chat_model import (
    COUNT,
    COUNT_REPLIES,
    ENDLESS,
    GREETING,
    GREETING_REPLY,
    HOSTILE,
    HOSTILE_REPLY,
)
from tests.support.checkpoint import write_checkpoint
from tests.support.client import wait_until
from tests.support.client_commands import run_command, start_command
from tests.support.program import (
    EXIT_TIMEOUT_S,
    children,
    error_line,
    is_alive,
)

CTRL_C, CTRL_D, PROMPT = "\x03", "\x04", "> "
ON_CPU = ["--", "--device", "cpu"]


class Terminal(contextlib.AbstractContextManager):
    """The command in the foreground of a pseudo-terminal, whose keys send it real signals."""

    def __init__(self, *arguments):
        self.screen, device = os.openpty()
        self.unread = ""
        # Or Ctrl-C would also discard output, and that could be the answer to it.
        modes = termios.tcgetattr(device)
        modes[tty.LFLAG] |= termios.NOFLSH
        termios.tcsetattr(device, termios.TCSANOW, modes)
        self.process = start_command(
            "chat",
            *arguments,
            environment={"TERM": "dumb"},
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)
        self.expect("Chatting with")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.screen], [], [], EXIT_TIMEOUT_S)[0], self.unread
            self.unread += os.read(self.screen, 4096).decode(errors="replace")
        self.unread = self.unread.partition(text)[2]

    def enter(self, text):
        self.expect(PROMPT)
        self.type(text + "\n")
        self.expect("\n")

    def ask(self, text, reply):
        self.enter(text)
        self.expect(reply)

    def ranks(self):
        [leader] = children(self.process.pid)
        return [leader, *children(leader)]


def replies(*arguments, lines):
    result = run_command("chat", *arguments, stdin="".join(line + "\n" for line in lines))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines(), result.stderr


def test_ctrl_c_stops_a_reply_and_ctrl_d_the_group(chat_model):
    with Terminal("--model", chat_model, "--tp", 2, *ON_CPU) as terminal:
        terminal.ask(GREETING, GREETING_REPLY)
        terminal.ask(ENDLESS, "zxzx")
        terminal.type(CTRL_C)
        terminal.expect("[stopped]")
        terminal.ask(COUNT, COUNT_REPLIES[5])
        # Wherever in gRPC's code it lands, the connection must stay usable.
        for _ in range(30):
            terminal.enter("/clear")
            terminal.ask(ENDLESS, "zx")
            terminal.type(CTRL_C)
            terminal.expect("[stopped]")
        ranks = terminal.ranks()
        terminal.expect(PROMPT)
        terminal.type(CTRL_D)
        assert terminal.process.wait(EXIT_TIMEOUT_S) == 0
        assert len(ranks) == 2 and not any(map(is_alive, ranks))


def test_no_rank_outlives_a_chat_that_is_killed(chat_model):
    with Terminal("--model", chat_model, "--tp", 2, *ON_CPU) as terminal:
        ranks = terminal.ranks()
    wait_until(lambda: not any(map(is_alive, ranks)))


def test_in_a_pipe_ctrl_c_ends_the_chat(chat_group):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with start_command("chat", "--server", chat_group.address, **pipes) as process:
        print(ENDLESS, file=process.stdin, flush=True)
        chat_group.client.wait_for_load(1)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=EXIT_TIMEOUT_S)
    assert process.returncode == 128 + signal.SIGINT


def test_history_and_clear(chat_group):
    lines = [COUNT, "", COUNT, "/clear", COUNT, "/exit", COUNT]
    assert replies("--server", chat_group.address, lines=lines)[0] == [
        COUNT_REPLIES[count] for count in (1, 3, 1)
    ]


def test_options_reach_the_request(chat_group):
    arguments = ["--server", chat_group.address, "--system", "Be brief.", "--max-tokens", 2]
    printed, notes = replies(*arguments, lines=["Not UTF-8: \udcff " + GREETING, COUNT])
    assert printed == [GREETING_REPLY[:2], COUNT_REPLIES[4]] and notes.count("cut off") == 1


def test_a_reply_cannot_drive_the_terminal(chat_group):
    assert chat_group.client.generate(HOSTILE).text == HOSTILE_REPLY
    assert replies("--server", chat_group.address, lines=[HOSTILE])[0] == ["�[2J��"]


def test_nor_can_a_template(chat_group, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ raise_exception('\x1b[2J') }}")
    arguments = ["--server", chat_group.address, "--template-from", tmp_path]
    assert "failed: �[2J" in error_line(run_command("chat", *arguments, stdin="a\n"), 2)


def test_a_full_context_forgets_the_oldest_turns(chat_model):
    arguments = ["--model", chat_model, *ON_CPU, "--max-context", 96]
    printed, notes = replies(*arguments, lines=[COUNT, "a" * 100, COUNT, COUNT])
    assert printed == [COUNT_REPLIES[count] for count in (1, 3, 3)]
    assert notes.count("does not fit") == notes.count("forgotten") == 1


def test_a_model_without_a_template_is_refused_at_once(tmp_path):
    result = run_command("chat", "--model", write_checkpoint(tmp_path), *ON_CPU)
    assert result.returncode == 2 and "no chat template" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sever=a"], "did you mean --server?"),
        (["--device", "cpu"], "go after --"),
        (["--max-tokens", "0"], "--max-tokens"),
        (["--server", "127.0.0.1"], "HOST:PORT"),
        (["--server", "127.0.0.1:0", "--tp", "2"], "either"),
        (["--model", "/no/such/folder", *ON_CPU], "/no/such/folder"),
    ],
    ids=str,
)
def test_a_bad_option_exits_with_2(arguments, cause):
    assert cause in error_line(run_command("chat", *arguments), 2)


def test_a_server_that_is_not_there_exits_with_1():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert address in error_line(run_command("chat", "--server", address), 1)
