"""What a user who is unsure of the options is told, by every command that the program lists."""

import re
import shlex

import pytest

from tests.support.program import error_line, lockstep


def options_of(text):
    """Each option's line of a command's --help."""
    return {line.split()[0]: line for line in text.splitlines() if line.startswith("  --")}


def test_every_command_has_an_example_and_suggests_its_own_options():
    commands = re.findall(r"^  (\S+(?: [a-z]+)?) +[A-Z]", lockstep("--help").stdout, re.MULTILINE)
    assert {"serve", "bench allreduce"} <= set(commands)
    for command in commands:
        text = lockstep(*command.split(), "--help").stdout
        [example] = re.findall(rf"^example: lockstep {command} (.+)", text, re.MULTILINE)
        flags = [word for word in shlex.split(example) if word.startswith("--")]
        assert flags and set(flags) <= set(options_of(text)), command
        refusal = error_line(lockstep(*command.split(), flags[0] + "x"), 2)
        assert f"did you mean {flags[0]}?" in refusal


def test_defaults_of_each_kind_are_shown():
    options = options_of(lockstep("serve", "--help").stdout)
    defaults = {"--device": "auto", "--listen": "127.0.0.1:50051", "--max-queue": 1024}
    for name, default in {**defaults, "--drain-timeout": 25, "--log-level": "info"}.items():
        assert options[name].endswith(f"(default: {default})")
    assert all(line.count("(default:") <= 1 for line in options.values())


@pytest.mark.parametrize(
    ("command", "typed", "hint"),
    [
        ("serve", "--modle", "did you mean --model?"),
        ("serve", "-model", "did you mean --model?"),
        ("serve", "--MODEL", "did you mean --model?"),
        ("serve", "--max_batch=4", "did you mean --max-batch?"),
        ("serve", "--tensor-parallel-size=2", "did you mean --tp?"),
        ("serve", "--port", "did you mean --listen?"),
        ("generate", "--temp", "did you mean --temperature?"),
        ("status", "--port", "see `lockstep status --help`"),
        ("serve", "--x" + "é" * 100, "see `lockstep serve --help`"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistyped_option_gets_a_hint(command, typed, hint):
    assert hint in error_line(lockstep(command, typed), 2)
