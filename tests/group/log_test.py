"""What a group logs while it serves."""

import re

from tests.support.checkpoint import random_prompt
from tests.support.client import endless, wait_until
from tests.support.program import Group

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
