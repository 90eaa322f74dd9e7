"""What a group logs, and at which level."""

import re

import pytest

from tests.support.checkpoint import random_prompt
from tests.support.client import endless, wait_until
from tests.support.program import Group, error_line, lockstep

LOAD = (
    r"info: rank 0: prefill (\S+) tokens/s, generation (\S+) tokens/s; "
    r"requests: 0 running, 0 waiting, 0 preempted; KV cache 0.0% used\n"
)


def test_work_shows_in_the_next_line_of_load(model):
    with Group(model) as group:
        for _ in range(2):
            group.client.run(endless(random_prompt(100), max_tokens=26))
        prefill, generation = map(float, wait_until(lambda: re.search(LOAD, group.log())).groups())
    # 100 + 4 tokens and 52, in ten seconds or a little more.
    assert 0 < generation <= 5.2 and abs(prefill - 2 * generation) < 0.2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"warning: rank 0", "info: rank 0", "info: rank 1"}),
        (["--log-level", "warning"], {"warning: rank 0"}),
        (["--log-level", "error"], set()),
    ],
    ids=["default", "warning", "error"],
)
def test_the_level_holds_for_every_rank(options, expected, model):
    # So small a cache lowers the context, with a warning.
    group = ["--model", model, "--device", "cpu", "--tp", 2, "--kv-tokens", 128]
    result = lockstep("generate", *group, "--prompt", "a", "--max-tokens", 1, *options)
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"Z (\w+: rank \d)", result.stderr)) == expected


@pytest.mark.parametrize("command", ["serve", "bench decode", "bench control"])
def test_an_unknown_level_is_refused(command):
    refusal = error_line(lockstep(*command.split(), "--log-level", "loud"), 2)
    assert "--log-level" in refusal and "debug" in refusal


def test_errors_show_at_every_level(tmp_path):
    result = lockstep(
        "serve", "--model", tmp_path, "--listen", "127.0.0.1:0", "--log-level", "error"
    )
    assert "config.json" in error_line(result, 2)
