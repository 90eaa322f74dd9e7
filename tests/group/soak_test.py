"""Mixed traffic from many clients leaves nothing behind.

LOCKSTEP_SOAK_REQUESTS=10000 makes it a long run.
"""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from grpc import StatusCode

from tests.support import traffic
from tests.support.client import Client, binary, failure, request
from tests.support.program import LEAN_SANITIZER, Group, resident_mib

REQUEST_COUNT = int(os.environ.get("LOCKSTEP_SOAK_REQUESTS", 1000))
CLIENT_COUNT, ROUND_COUNT = 200, 5
MAX_GROWTH_MIB = 4
# AddressSanitizer's allocator swings by 10 MiB on its own, but it reports every leak at exit.
MAX_SANITIZED_GROWTH_MIB = 24


def valid_requests():
    requests = traffic.crowd()
    for i, message in enumerate(requests):
        message.max_tokens = 1 + i % 24
        if i % 5 == 0:
            message.stop.extend("aeiou")
        if i % 9 == 0:
            message.text = f"the {i}th thing é"
    return requests


def invalid_requests():
    fields = [{"temperature": -1}, {"max_tokens": 5000}, {"stop": [""]}, {"logit_bias": {999: 1}}]
    return [
        request([]),
        request([300]),
        b"\x0a\x01\xff",
        b"\x0a",
        *(request([1], **f) for f in fields),
    ]


def visit(client, number, answers):
    """Makes one call, of which a tenth are invalid and a fifth are cancelled."""
    choose = random.Random(number)
    kind, (message, expected) = choose.random(), choose.choice(answers)
    if kind < 0.1:
        code, _ = failure(client.run, choose.choice(invalid_requests()))
        assert code == StatusCode.INVALID_ARGUMENT
        return "invalid"
    if kind < 0.3:
        stream = client.start_streaming(message) if kind < 0.2 else client.start(message)
        time.sleep(choose.random() / 100)
        stream.cancel()
        return "cancelled"
    completion = client.run(message)
    assert (completion.ids, completion.text) == (expected.ids, expected.text)
    return "answered"


def run_round(clients, numbers, answers):
    def run_client(index):
        return [visit(clients[index], n, answers) for n in numbers[index :: len(clients)]]

    with ThreadPoolExecutor(len(clients)) as pool:
        return [outcome for each in pool.map(run_client, range(len(clients))) for outcome in each]


def test_soak(model):
    limits = {"max_batch": 32, "kv_tokens": 1536}
    with Group(model, LEAN_SANITIZER, tp=2, **limits) as group, ExitStack() as stack:
        answers = [(each, group.client.run(each)) for each in valid_requests()]
        clients = [stack.enter_context(Client(group.address)) for _ in range(CLIENT_COUNT)]
        outcomes, resident, started_s = Counter(), [], time.monotonic()
        for first in range(ROUND_COUNT):
            outcomes.update(run_round(clients, range(first, REQUEST_COUNT, ROUND_COUNT), answers))
            group.client.assert_all_pages_return()
            resident.append(sum(map(resident_mib, group.pids())))

    print(f"{dict(outcomes)} in {time.monotonic() - started_s:.1f} s")
    print("MiB resident in all ranks after each round:", *(f"{mib:.1f}" for mib in resident))
    assert outcomes.total() == REQUEST_COUNT
    is_sanitized = b"__asan_init" in binary().read_bytes()
    max_growth_mib = MAX_SANITIZED_GROWTH_MIB if is_sanitized else MAX_GROWTH_MIB
    assert resident[-1] - resident[1] < max_growth_mib
