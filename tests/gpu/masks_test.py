"""Steps that are cut for their masks: the answers under graphs, and what the cut costs."""

import json
import lzma
import time
from functools import partial

import pytest

from tests.support.checkpoint import CONFIG, write_checkpoint
from tests.support.client import request
from tests.support.masks import check_answers, mixed_requests
from tests.support.program import public_data
from tests.support.schemas import INTEGER, STRING, record
from tests.support.shapes import SHAPES, write_config
from tests.support.turns import medians_in_turns

# It cannot end within the tokens that are timed.
PEOPLE = {"type": "array", "items": record(name=STRING, age=INTEGER), "minItems": 100}


@pytest.mark.parametrize("tp", [1, 3])
def test_graphs_give_the_tokens_of_eager_steps(tp, start_group, device, tmp_path):
    model = write_checkpoint(tmp_path, torch_dtype="bfloat16", hidden_size=256)
    ids = []
    for graphs in ({}, {"no_graph": True}):
        with start_group(model, tp, repeatable=True, max_batch=8, **graphs) as group:
            alone = [group.client.run(each) for each in mixed_requests()]
            check_answers(alone)
            check_answers(group.client.run_together(mixed_requests()))
            status = group.client.status().ranks[0]
        assert graphs or device == "cpu" or status.graph_replays > status.steps / 2
        ids.append([each.ids for each in alone])
    assert ids[0] == ids[1]


def tokens_a_second(client, stream_count, token_count, **fields):
    # A random model would otherwise stay in one string, whose masks are all alike.
    bias = dict.fromkeys(client.tokenize('"'), 10)
    requests = [
        request([1], max_tokens=token_count, temperature=1, seed=seed, logit_bias=bias, **fields)
        for seed in range(stream_count)
    ]
    started_s = time.monotonic()
    completions = client.run_together(requests)
    assert all(len(each.ids) == token_count for each in completions)
    return stream_count * token_count / (time.monotonic() - started_s)


def test_constrained_streams_keep_their_speed(start_group, device, tmp_path, report):
    packed = (public_data("tokenizers") / "llama-3/tokenizer.json.xz").read_bytes()
    (tmp_path / "tokenizer.json").write_bytes(lzma.decompress(packed))
    shape, token_count = (SHAPES["8B"], 256) if device == "cuda" else (CONFIG, 2)
    write_config(tmp_path, shape | {"vocab_size": 128256, "eos_token_id": 128009})
    shares = {}
    with start_group(tmp_path, 1, random_weights=True, max_batch=64, kv_tokens=1 << 15) as group:
        for count in (1, 64):
            speed = partial(tokens_a_second, group.client, count, token_count)
            constrained, free = medians_in_turns(
                partial(speed, structured_outputs={"json": json.dumps(PEOPLE)}),
                partial(speed, ignore_eos=True),
            )
            shares[count] = constrained / free
            report(f"{count} streams: {free:.0f} tokens/s free, {constrained:.0f} constrained")
    assert device == "cpu" or (shares[1] >= 0.97 and shares[64] >= 0.92)
