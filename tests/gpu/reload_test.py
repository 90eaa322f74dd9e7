"""New weights go under the captured graphs, and an 8B's in under three seconds."""

import json
import math
import struct
import time

import numpy as np
import pytest

from tests.support.checkpoint import CONFIG, make_tokenizer
from tests.support.reloads import answers, write_run
from tests.support.shapes import SHAPES, write_config

MAX_RELOAD_S = 3
BLOCK_BYTES = 4 << 20


@pytest.mark.parametrize("tp", [1, 2])
def test_a_reloaded_group_answers_as_a_fresh_one(tp, start_group, device, tmp_path):
    first, second = write_run(tmp_path, torch_dtype="bfloat16", hidden_size=256)
    options = {"repeatable": True, "max_batch": 4, "kv_tokens": 1024}
    with start_group(second, tp, **options) as group:
        expected = answers(group.client)
    with start_group(first, tp, reload_root=tmp_path, **options) as group:
        before = answers(group.client)
        group.client.reload(second)
        replays = group.client.status().ranks[0].graph_replays
        assert before != answers(group.client) == expected
        assert device == "cpu" or group.client.status().ranks[0].graph_replays > replays
        group.client.reload(first)
        assert answers(group.client) == before


def shapes_of(config):
    hidden, ffn, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    layer |= {f"self_attn.{name}_proj": [hidden, hidden] for name in "qo"}
    layer |= {f"self_attn.{name}_proj": [keys, hidden] for name in "kv"}
    layer |= {f"mlp.{name}_proj": [ffn, hidden] for name in ("gate", "up")}
    layer |= {"mlp.down_proj": [hidden, ffn]}
    layers = range(config["num_hidden_layers"])
    shapes = {f"model.layers.{i}.{name}": layer[name] for i in layers for name in layer}
    shapes |= {"model.embed_tokens": [vocab, hidden], "lm_head": [vocab, hidden]}
    return shapes | {"model.norm": [hidden]}


@pytest.fixture
def large_model(device, tmp_path):
    """One block of random bf16 values over and over. On a GPU, that is 16 GB in TMPDIR."""
    config = SHAPES["8B"] if device == "cuda" else CONFIG | {"torch_dtype": "bfloat16"}
    header, size = {}, 0
    for name, shape in shapes_of(config).items():
        place = [size, size := size + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": place}
    text = json.dumps(header).encode()
    values = np.random.default_rng(0).normal(0, 0.02, BLOCK_BYTES // 2).astype("<f4")
    block = (values.view("<u4") >> 16).astype("<u2").tobytes()
    path = write_config(tmp_path, config) / "model.safetensors"
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for offset in range(0, size, BLOCK_BYTES):
            file.write(block[: size - offset])
    make_tokenizer().save(str(tmp_path / "tokenizer.json"))
    yield tmp_path
    path.unlink()


def test_an_8b_in_the_page_cache_reloads_quickly(large_model, start_group, report):
    with start_group(large_model, 1, reload_root=large_model, kv_tokens=4096) as group:
        times_s = []
        for _ in range(3):
            started_s = time.monotonic()
            group.client.reload(large_model)
            times_s.append(time.monotonic() - started_s)
        gigabytes = group.client.status().ranks[0].weight_bytes / 1e9
    report(f"reloads of {gigabytes:.1f} GB: {', '.join(f'{s:.2f}' for s in times_s)} s")
    assert sorted(times_s)[1] < MAX_RELOAD_S
