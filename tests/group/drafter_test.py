"""Which drafters a group takes, and the memory that it plans for them."""

import json

import pytest

from tests.support.checkpoint import CONFIG
from tests.support.program import error_line, lockstep


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def generate(model, *options):
    flags = ["--device", "cpu", "--prompt-ids", "1", "--max-tokens", 10, "--ignore-eos", "--json"]
    return lockstep("generate", "--model", model, *flags, *options)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (CONFIG | {"vocab_size": 301}, "has a vocab_size of 301, and the model's is 300"),
        (CONFIG | {"num_attention_heads": 2}, "cannot split 2 attention heads over 3 ranks"),
        (CONFIG | {"draft_vocab_size": 100}, "EAGLE-3 drafters are not supported"),
        (CONFIG | {"architectures": ["LlamaForCausalLMEagle3"]}, "EAGLE-3 drafters"),
        ({"speculators_model_type": "eagle3"}, "EAGLE-3 drafters"),
        ({"architectures": ["DFlashDraftModel"], "draft_vocab_size": 9}, "DFlash drafters"),
        ({"architectures": ["Qwen3DSparkModel"], "dflash_config": {}}, "DSpark drafters"),
    ],
)
def test_a_drafter_that_does_not_fit_is_refused_by_name(config, cause, model, tmp_path):
    line = error_line(generate(model, "--tp", 3, "--speculate", write_config(tmp_path, config)), 2)
    assert "--speculate: " in line and cause in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--speculate", "eagle3"], "--speculate takes off, ngram or a model"),
        (["--speculate-tokens", 3], "--speculate-tokens needs --speculate"),
        (["--speculate", "ngram", "--speculate-tokens", 16], "--speculate-tokens"),
        (["--speculate", "ngram", "--draft-quantization", "fp8"], "needs --speculate with a model"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, cause, model):
    assert cause in error_line(generate(model, *options), 2)


def test_random_weights_cover_the_drafter(tmp_path):
    folder = write_config(tmp_path, CONFIG)
    result = generate(folder, "--random-weights", "--speculate", folder, "--temperature", 0)
    usage = json.loads(result.stdout)["usage"]
    assert usage["accepted_tokens"] == usage["drafted_tokens"] > 0


def test_plan_counts_the_drafter(model, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 3}
    folder = write_config(tmp_path, CONFIG | sizes)

    def plan(*options):
        flags = ["--device", "cpu", "--kv-tokens", 1024, "--json"]
        return json.loads(lockstep("plan", *flags, *options).stdout)["ranks"][0]

    alone, drafter = plan("--model", model), plan("--model", folder)
    both = plan("--model", model, "--speculate", folder)
    assert (alone["drafter_bytes"], alone["drafter_kv_bytes"]) == (0, 0)
    assert both["drafter_kv_bytes"] == drafter["kv_bytes"] + 1024 * 4
    assert both["kv_bytes"] == alone["kv_bytes"] + both["drafter_kv_bytes"]
    assert 1 < both["drafter_bytes"] / drafter["weight_bytes"] < 1.3
    assert both["total_bytes"] > alone["total_bytes"] + both["drafter_bytes"]
    rounded = plan("--model", model, "--speculate", folder, "--draft-quantization", "int4")
    assert rounded["drafter_bytes"] < both["drafter_bytes"] / 2

    table = lockstep("plan", "--model", model, "--speculate", folder, "--gpu-memory", "80G").stdout
    assert "GiB of the drafter" in table and "A GPU cannot run --speculate yet" in table
