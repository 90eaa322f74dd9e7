"""A rank reads its shard in few large pieces, even where the shard is a strip of columns."""

import pytest

from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.program import Group, io_count

ROWS = 2048  # Of each of the two matrices that are split by columns.
SHAPE = {"hidden_size": ROWS, "intermediate_size": 2048, "head_dim": 16, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("wide_model"), **SHAPE)


def start(model, **options):
    """Each rank's read calls until it is ready, and a greedy continuation."""
    with Group(model, kv_tokens=256, max_batch=1, **options) as group:
        read_counts = [io_count(pid, "syscr") for pid in group.pids()]
        reply = group.client.generate(random_prompt(8), max_tokens=8, temperature=0)
        return read_counts, reply.ids


@pytest.mark.parametrize("tp", [3, 4])
def test_a_shard_takes_far_fewer_reads_than_it_has_rows(wide_model, tp):
    read_counts, ids = start(wide_model, tp=tp)
    other_read_counts, _ = start(wide_model, tp=tp, random_weights=True)
    for count, other_count in zip(read_counts, other_read_counts, strict=True):
        assert count - other_count < ROWS / 10
    assert ids == start(wide_model, tp=1)[1]
