"""`lockstep plan` against real configs, and against the memory that CPU ranks hold."""

import json

import pytest

from tests.support.checkpoint import CONFIG, random_prompt
from tests.support.client import binary
from tests.support.program import Group, error_line, lockstep, public_data, resident_mib

GIB = 2**30

UNPACKED = ["--gpu-memory", "80G", "--pack-weights", "off"]


def plan(model, *arguments):
    result = lockstep("plan", "--model", model, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def write_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    return folder


@pytest.fixture
def llama_70b(tmp_path):
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}
    depths = {"num_hidden_layers": 80, "max_position_embeddings": 131072}
    return write_config(tmp_path, torch_dtype="bfloat16", **heads, **sizes, **depths)


def test_public_configs_are_planned():
    folders = sorted(public_data("configs").iterdir())
    for folder, tp in ((folder, tp) for folder in folders for tp in (1, 2, 3, 8)):
        options = ["--tp", tp, "--gpu-memory", "80G"]
        config = json.loads((folder / "config.json").read_text())
        config = config.get("text_config", config)
        ranks = plan(folder, *options)["ranks"]
        assert len(ranks) == tp
        for part, name in {"heads": "num_attention_heads", "vocab": "vocab_size"}.items():
            assert sum(rank[part]["count"] for rank in ranks) == config[name]


def test_a_model_that_does_not_fit_is_planned_with_the_tp_that_would(llama_70b):
    alone = plan(llama_70b, *UNPACKED)
    assert (alone["fits"], alone["smallest_tp"], alone["kv_tokens_that_fit"]) == (False, 2, 0)
    assert alone["ranks"][0]["weight_bytes"] == 2 * 70_553_706_496
    table = lockstep("plan", "--model", llama_70b, *UNPACKED)
    assert table.returncode == 0 and "131.42" in table.stdout
    assert "--tp 2 would fit" in table.stdout
    assert plan(llama_70b, "--gpu-memory", "2G")["smallest_tp"] is None


def test_the_cache_takes_what_is_left(llama_70b):
    four = plan(llama_70b, "--tp", 4, "--gpu-memory", "80G")
    assert four["fits"] and four["kv_tokens"] == four["kv_tokens_that_fit"]
    for rank in four["ranks"]:
        assert rank["kv_bytes"] == four["kv_tokens"] * 80 * 2 * 2 * 128 * 2
        assert (four["device_bytes"] - rank["total_bytes"]) / GIB == pytest.approx(0.75, abs=0.01)
    assert four == plan(llama_70b, "--tp", 4, "--gpu-memory", "81920MiB")


def test_no_more_of_a_card_is_taken_than_is_allowed(llama_70b):
    whole = plan(llama_70b, "--tp", 4, "--gpu-memory", "80G")
    part = plan(llama_70b, "--tp", 4, "--gpu-memory", "80G", "--gpu-memory-utilization", 0.6)
    assert 0.58 < part["ranks"][0]["total_bytes"] / whole["device_bytes"] <= 0.6
    small = plan(llama_70b, "--tp", 4, *UNPACKED, "--gpu-memory-utilization", 0.41)
    assert (small["fits"], small["smallest_tp"]) == (False, 5)


def test_limits_change_the_plan(llama_70b):
    def limited(*limits):
        return plan(llama_70b, "--tp", 2, *UNPACKED, *limits)

    default = limited()
    assert default["max_context"] == default["kv_tokens"] < 131072
    for limit in ["--max-batch=8", "--prefill-tokens=512", "--max-context=4096", "--no-graph"]:
        assert limited(limit)["kv_tokens_that_fit"] > default["kv_tokens_that_fit"], limit
    assert limited("--kv-tokens=1000")["kv_tokens"] == 1008
    for limit in ["--max-context=131072", "--kv-tokens=131072"]:
        assert (limited(limit)["fits"], limited(limit)["smallest_tp"]) == (False, 3)
    assert not limited("--share-gpu")["fits"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        *((["--gpu-memory", size], "80G") for size in ["80", "", "G", "-1G", "nanG", "80GG"]),
        (["--gpu-memory", "80G", "--device", "cpu"], "--device cpu"),
        *((["--gpu-memory-utilization", share], "0.001 to 1") for share in [0, 90]),
        (["--tp", 65], "--tp 1 to 64"),
        (["--max-context", 131073], "131072"),
    ],
)
def test_bad_options_are_named(llama_70b, arguments, named):
    assert named in error_line(lockstep("plan", "--model", llama_70b, *arguments), 2)


@pytest.mark.skipif(b"__asan_init" in binary().read_bytes(), reason="the sanitizer takes memory")
def test_cpu_ranks_hold_what_was_planned(tmp_path):
    """Only what is touched is resident, so the model is mostly weights and gets a prompt first."""
    model = write_config(tmp_path, hidden_size=8192, head_dim=16, vocab_size=10000)
    limits = {"tp": 2, "max_batch": 1, "kv_tokens": 128, "prefill_tokens": 32}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    planned = plan(model, "--device=cpu", *flags)
    with Group(model, random_weights=True, **limits) as group:
        group.client.generate(random_prompt(120), max_tokens=2)
        status = group.client.status()
        held_mib = [resident_mib(rank.pid) for rank in status.ranks]
    assert status.kv_tokens_total == planned["kv_tokens"]
    for rank, expected, mib in zip(status.ranks, planned["ranks"], held_mib, strict=True):
        assert rank.weight_bytes == expected["weight_bytes"]
        assert expected["total_bytes"] / 2**20 == pytest.approx(mib, rel=0.05)
