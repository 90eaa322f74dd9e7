"""With a cold page cache, 8 ranks load a checkpoint almost as fast as one plain read of it."""

import json
import math
import os
import re
import statistics
import struct
import time

import numpy as np
import pytest

from tests.support.checkpoint import CONFIG, make_tokenizer
from tests.support.program import cpu_time_s, io_count

RANKS = 8
MAX_SLOWDOWN = 1.5
BLOCK_BYTES = 4 << 20
# Six layers of Mistral 7B: 3.1 GB.
LAYERS, HIDDEN, KV, FFN, VOCAB = 6, 4096, 1024, 14336, 32000
SHAPE = {"num_hidden_layers": LAYERS, "hidden_size": HIDDEN, "intermediate_size": FFN}
SHAPE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": VOCAB}
LAYER = {
    "input_layernorm": [HIDDEN],
    "post_attention_layernorm": [HIDDEN],
    "self_attn.q_proj": [HIDDEN, HIDDEN],
    "self_attn.k_proj": [KV, HIDDEN],
    "self_attn.v_proj": [KV, HIDDEN],
    "self_attn.o_proj": [HIDDEN, HIDDEN],
    "mlp.gate_proj": [FFN, HIDDEN],
    "mlp.up_proj": [FFN, HIDDEN],
    "mlp.down_proj": [HIDDEN, FFN],
}
TENSORS = {f"model.layers.{i}.{name}": LAYER[name] for i in range(LAYERS) for name in LAYER}
TENSORS |= {"model.embed_tokens": [VOCAB, HIDDEN], "lm_head": [VOCAB, HIDDEN]}
TENSORS |= {"model.norm": [HIDDEN]}


def write_weights(path):
    """One block of random values over and over, which takes no longer than the disk does."""
    header, size = {}, 0
    for name, shape in sorted(TENSORS.items()):
        place = [size, size := size + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": place}
    text = json.dumps(header).encode()
    block = np.random.default_rng(0).normal(0, 0.02, BLOCK_BYTES // 2).astype("<f2").tobytes()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for offset in range(0, size, BLOCK_BYTES):
            file.write(block[: size - offset])
        file.flush()
        os.fsync(file.fileno())  # Only pages that have been written out can be evicted.


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | SHAPE | {"torch_dtype": "float16"}))
    make_tokenizer().save(str(tmp_path / "tokenizer.json"))
    path = tmp_path / "model.safetensors"
    write_weights(path)
    yield path
    path.unlink()


def evict(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_cold_read(path):
    evict(path)
    block, fetched_before = bytearray(BLOCK_BYTES), io_count("self", "read_bytes")
    started_s = time.monotonic()
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass
    elapsed_s = time.monotonic() - started_s
    fetched = (io_count("self", "read_bytes") - fetched_before) / path.stat().st_size
    if fetched < 0.9:
        pytest.skip(
            f"pages cannot be evicted in {path.parent}: a read then fetched {fetched:.0%} of the"
            " file from storage; set TMPDIR to a folder on a disk"
        )
    return elapsed_s


def load(start_group, path, label, report):
    """The load's time, and how many times over the ranks have fetched the file from storage."""
    limits = {"kv_tokens": 256, "max_batch": 1, "prefill_tokens": 64}
    with start_group(path.parent, RANKS, no_graph=True, **limits) as group:
        pids = group.pids()
        load_s = float(re.search(r"the weights loaded in ([\d.]+) s", group.log())[1])
        fetched = sum(io_count(pid, "read_bytes") for pid in pids) / path.stat().st_size
        report(
            f"{label}: loaded in {load_s:.2f} s. Until ready, the {RANKS} ranks made"
            f" {sum(io_count(pid, 'syscr') for pid in pids)} reads, fetched {fetched:.2f} times the"
            f" file from storage, and used {sum(map(cpu_time_s, pids)):.1f} s of CPU"
        )
    return load_s, fetched


def test_a_cold_load_keeps_up_with_a_plain_read(weights, start_group, report):
    core_count, others_load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    plain_times_s = [time_cold_read(weights) for _ in range(3)]
    load(start_group, weights, "warm", report)
    evict(weights)
    cold_s, fetched = load(start_group, weights, "cold", report)
    slowdown = cold_s / statistics.median(plain_times_s)
    report(
        f"plain cold reads of the {weights.stat().st_size / 1e9:.1f} GB:"
        f" {', '.join(f'{s:.2f}' for s in plain_times_s)} s. The cold load took {slowdown:.2f}"
        f" times their median, on {core_count} cores whose load average was {others_load:.1f}"
    )
    assert 0.9 < fetched < 1.2
    if core_count < RANKS:
        pytest.skip(f"on {core_count} cores, the time of {RANKS} ranks says little of their reads")
    assert slowdown <= MAX_SLOWDOWN
