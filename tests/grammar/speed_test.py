"""The time of compiling and of masks, with a real vocabulary of 128K tokens."""

import json
import lzma
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.checkpoint import write_checkpoint
from tests.support.client import endless, failure, request, wait_until
from tests.support.grammars import Driver, public_schemas, schema_request, size
from tests.support.program import Group, public_data

VOCAB_SIZE, END_ID = 128256, 128009
# Each of these states takes nearly any token, and one more would be over the limit.
MOST_STATES = 99


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    packed = (public_data("tokenizers") / "llama-3/tokenizer.json.xz").read_bytes()
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "max_position_embeddings": 1 << 16}
    ids = {"vocab_size": VOCAB_SIZE, "eos_token_id": END_ID}
    folder = write_checkpoint(tmp_path_factory.mktemp("model"), **shape, **ids)
    (folder / "tokenizer.json").write_bytes(lzma.decompress(packed))
    return folder


def test_masks_of_real_schemas_are_quick(folder):
    jobs = [
        {
            "request": schema_request(row["schema"]),
            "texts": [json.dumps(test["data"]) for test in row["tests"] if test["valid"]],
        }
        for row in public_schemas("bench")[: size(5, 150)]
    ]
    answers = [each for each in Driver(folder, VOCAB_SIZE, END_ID).ask(jobs) if "error" not in each]
    compile_ms = 1e3 * np.array([answer["compile_s"] for answer in answers])
    mask_us = 1e6 * np.concatenate([answer["mask_s"] for answer in answers])
    print(
        f"\n{len(answers)} schemas, median and most ms:",
        np.percentile(compile_ms, [50, 100]).round(),
    )
    print(
        f"{len(mask_us)} masks: mean {mask_us.mean():.0f} µs, 99% {np.percentile(mask_us, 99):.0f}"
    )
    assert mask_us.mean() < 500


def test_tokens_that_hold_escapes_are_counted(folder):
    text = 'Say "hi".\nThe end.\n\n\tC:\\new\\"'
    schemas = [{"maxLength": len(text) + more} for more in (0, -1)]
    jobs = [{"request": schema_request(each), "texts": [json.dumps(text)]} for each in schemas]
    answers = Driver(folder, VOCAB_SIZE, END_ID).ask(jobs)
    assert [answer["accepted"] for answer in answers] == [[True], [False]]


def await_step(client):
    steps = client.status().ranks[0].steps
    wait_until(lambda: client.status().ranks[0].steps > steps)


def test_nobody_waits_while_the_slowest_grammar_compiles(folder):
    def constrained(pattern):
        return request([1], structured_outputs={"regex": pattern}, max_tokens=1)

    with Group(folder) as group, ThreadPoolExecutor() as pool:
        client = group.client
        client.run(constrained("a"))
        stream = client.start_streaming(endless())
        started_s = time.monotonic()
        slow = [
            pool.submit(client.run, constrained(f".{{{size(20, MOST_STATES)}}}{end}"))
            for end in "xy"
        ]
        waits_s = []
        while not any(call.done() for call in slow):
            for work in [
                lambda: await_step(client),
                lambda: client.run(constrained("a")),
                lambda: client.generate("a", max_tokens=1),
                lambda: failure(client.run, constrained(f".{{{MOST_STATES + 1}}}x")),
            ]:
                before_s = time.monotonic()
                work()
                waits_s.append(time.monotonic() - before_s)
        stream.cancel()
        assert all(call.result().ids for call in slow)
        compile_s = time.monotonic() - started_s
    print(
        f"\ncompiling takes {compile_s:.1f} s, and others wait {max(waits_s) * 1e3:.0f} ms at most"
    )
    assert len(waits_s) >= 8 and max(waits_s) < compile_s / 2
