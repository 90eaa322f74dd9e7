"""A trained model decodes from replayed graphs that hold the all-reduces."""

import json
import re
from collections import Counter

import pytest

from tests.support.program import public_data
from tests.support.stories import LIMITS, TOKEN_COUNT, check_story, tell_story

# paths_test.py has 2, 4 and 8 ranks on each path.
GROUPS = [(1, "auto"), (2, "nccl"), (3, "nccl"), (3, "auto")]


def function_name(symbol):
    """The innermost name in a mangled symbol, without its template arguments."""
    name, rest = symbol, re.sub(r"^_ZN?", "", symbol)
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        name, rest = rest[length.end() : end], rest[end:]
        if not symbol.startswith("_ZN"):
            break  # The parameters' types follow.
    return name


def count_nodes(dot):
    """By kernel name, or by kind for other nodes. A label starts with the node's number."""
    labels = re.findall(r'^\s*"\w+"\s*\[[^\]]*?label="([^"]*)"', dot, re.MULTILINE)
    words = (re.search(r"_Z\w+|[A-Za-z]\w+", re.sub(r"\\n|\(.*?\)", " ", each)) for each in labels)
    return Counter(function_name(word[0]) if word else "unnamed" for word in words)


def decode(group):
    """The tokens, and the graphs that each rank has replayed for them."""
    before = group.client.status().ranks
    ids = tell_story(group)
    after = group.client.wait_for_load(0).ranks
    return ids, [b.graph_replays - a.graph_replays for a, b in zip(before, after, strict=True)]


@pytest.mark.parametrize(("tp", "path"), GROUPS)
def test_decodes_from_graphs(tp, path, device, start_group, report, tmp_path):
    model, dot_path = public_data("stories260K"), tmp_path / "decode.dot"
    with start_group(model, tp, dump_graph=dot_path, allreduce=path, **LIMITS) as group:
        ids, replays = decode(group)
    with start_group(model, tp, no_graph=True, allreduce=path, **LIMITS) as group:
        eager_ids, eager_replays = decode(group)

    report(f"--tp {tp}, {path}: {check_story(ids)}; graph replays by rank {replays}")
    assert eager_ids == ids
    assert eager_replays == [0] * tp
    if device == "cpu":
        return

    dot = dot_path.read_text()
    nodes = count_nodes(dot)
    report(f"--tp {tp}, {path}: {nodes.total()} nodes: {dict(nodes)}")
    assert len(replays) == tp and min(replays) >= TOKEN_COUNT - 1
    layer_count = json.loads((model / "config.json").read_text())["num_hidden_layers"]
    in_nccl = sum(n for name, n in nodes.items() if "nccl" in name and "AllReduce" in name)
    all_reduces = {"nccl": in_nccl, "auto": nodes["reduce_kernel"]}[path]
    assert nodes.total() > layer_count, dot[:1000]
    assert all_reduces == (2 * layer_count if tp > 1 else 0), dot[:1000]
