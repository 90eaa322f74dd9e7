"""--adapter: where its files are found, what is warned of, and what is refused."""

import json
import shutil

import numpy as np
import pytest

from tests.support import tensors
from tests.support.checkpoint import make_tokenizer, random_prompt, write_checkpoint
from tests.support.client import values
from tests.support.cluster import Cluster
from tests.support.hub import COMMIT, MODEL, contents
from tests.support.lora import PREFIX, RANK, make_factors, merge, write_lora
from tests.support.program import Group, error_line, lockstep

QUERY = PREFIX + "model.layers.0.self_attn.q_proj."


def ask(group):
    reply = group.client.generate(random_prompt(20), max_tokens=1, prompt_logprobs=True)
    return list(values(reply.prompt_logprobs))


def scores(model, **options):
    with Group(model, max_batch=1, **options) as group:
        return ask(group), group.log()


def reload(group, folder):
    return lockstep("reload", "--server", group.address, "--model", folder)


def refusal(*options):
    return error_line(lockstep("generate", "--prompt", "a", "--device", "cpu", *options), 2)


@pytest.fixture(scope="module")
def merged_scores(model, tmp_path_factory):
    merged = write_checkpoint(tmp_path_factory.mktemp("merged"), merge(model, make_factors(model)))
    return scores(merged)[0]


def test_a_merge_is_rounded_once(tmp_path):
    base = write_checkpoint(tmp_path / "base", torch_dtype="bfloat16")
    edit, adapter = merge(base, make_factors(base)), write_lora(tmp_path / "adapter", base)
    merged = write_checkpoint(tmp_path / "merged", edit, torch_dtype="bfloat16")
    assert scores(base, adapter=adapter, tp=3)[0] == scores(merged, tp=3)[0]


def test_quantization_rounds_the_merged_weights(model, merged_scores, tmp_path):
    merged = write_checkpoint(tmp_path / "merged", merge(model, make_factors(model)))
    found = scores(write_lora(tmp_path / "adapter", model), quantization="fp8")[0]
    assert found == scores(merged, quantization="fp8")[0] != merged_scores


@pytest.mark.parametrize(
    ("method", "words"), [("fp8", "into a quantised base"), ("bitsandbytes", "the adapter's base")]
)
def test_a_quantised_base_is_refused(method, words, tmp_path):
    base = write_checkpoint(tmp_path / "base", quantization_config={"quant_method": method})
    assert words in refusal("--model", write_lora(tmp_path / "adapter", base))


def test_an_adapter_alone_finds_its_base(model, merged_scores, tmp_path):
    adapter = write_lora(tmp_path, model)
    assert scores(adapter)[0] == merged_scores
    shutil.copy(model / "config.json", adapter)  # As some trainers leave it.
    assert scores(adapter)[0] == merged_scores


def test_an_adapter_beside_the_weights_is_merged_only_if_asked(model, merged_scores, tmp_path):
    both = write_lora(write_checkpoint(tmp_path), model)
    found, log = scores(both)
    assert found != merged_scores and log.count("--adapter") == 1
    found, log = scores(both, adapter=both)
    assert found == merged_scores and "--adapter" not in log


def test_either_may_be_on_the_hub(model, merged_scores, hub, tmp_path):
    place = {"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.endpoint, "no_proxy": "*"}
    place |= dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"])
    hub.files = contents(write_lora(tmp_path / "remote", model))
    assert scores(model, adapter=MODEL, environment=place)[0] == merged_scores
    assert scores(MODEL, environment=place)[0] == merged_scores

    hub.files, hub.refs, place["HF_HOME"] = contents(model), {"v2": COMMIT}, str(tmp_path / "fresh")
    adapter = write_lora(tmp_path / "local", model, base_model_name_or_path=MODEL, revision="v2")
    assert lockstep("download", "--model", adapter, environment=place).stdout == f"{adapter}\n"
    assert scores(adapter, environment=place | {"HF_HUB_OFFLINE": "1"})[0] == merged_scores


def test_an_adapters_own_tokenizer_and_vocabulary_are_used(model, tmp_path):
    tokenizer, weights = make_tokenizer(), tensors.load(model / "model.safetensors")
    tokenizer.add_special_tokens([f"<{i}>" for i in range(40)])
    new_id, factors = tokenizer.token_to_id("<39>"), make_factors(model)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        factors[PREFIX + name] = np.resize(weights[name], (new_id + 1, 64))
    adapter = write_lora(tmp_path, model, factors)
    (adapter / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<39>"}))
    assert "tokenizer_config.json is not used" in scores(adapter)[1]

    tokenizer.save(str(adapter / "tokenizer.json"))
    with Group(model, adapter=adapter, max_batch=1) as group:
        reply = group.client.generate("a<39>", max_tokens=5, logit_bias={new_id: 100})
    assert new_id >= 300 and reply.ids == [new_id]


def test_the_bases_rules_hold_under_an_adapters_tokenizer(tmp_path):
    base = write_checkpoint(tmp_path / "base", generation_config={"suppress_tokens": [7]})
    adapter = write_lora(tmp_path / "tuned", base)
    shutil.copy(base / "tokenizer.json", adapter)
    with Group(adapter, max_batch=1, reload_root=adapter) as group:
        assert group.client.status().model == "tuned"
        assert group.client.generate([1], max_tokens=1, logit_bias={7: 100, 8: 50}).ids == [8]
        assert reload(group, adapter).returncode == 0


def test_a_reload_merges_an_adapter_into_the_last_whole_checkpoint(model, merged_scores, tmp_path):
    first = write_lora(tmp_path / "first", model, make_factors(model, 1))
    second = write_lora(tmp_path / "second", model)
    whole = write_checkpoint(tmp_path / "whole", merge(model, make_factors(model)))
    with Group(first, max_batch=1, tp=2, reload_root=tmp_path) as group:
        assert group.client.status().checkpoint == str(first)
        assert ask(group) != pytest.approx(merged_scores, abs=1e-2)
        for folder in (second, write_lora(whole, model)):
            assert reload(group, folder).returncode == 0
            assert ask(group) == pytest.approx(merged_scores, abs=1e-4)
        assert group.log().count("is not merged") == 1
        assert reload(group, second).returncode == 0
        twice = ask(group)
        assert "IA3" in error_line(reload(group, write_lora(first, model, peft_type="IA3")), 2)
        assert ask(group) == twice
    assert twice == pytest.approx(scores(whole, adapter=second)[0], abs=1e-4)


def test_ranks_with_different_adapters_do_not_start(model, tmp_path):
    adapters = [write_lora(tmp_path / str(i), model, make_factors(model, i)) for i in range(2)]
    with Cluster(model, 2) as cluster:
        for node in [cluster.launch(i, adapter=adapter) for i, adapter in enumerate(adapters)]:
            assert node.wait() == 2 and "fingerprint of the checkpoint's weights" in node.log()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"peft_type": "IA3"}, "peft_type IA3 is not supported"),
        ({"peft_type": None}, "peft_type is missing"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"trainable_token_indices": {"embed_tokens": [1]}}, "trainable_token_indices"),
        ({"use_dora": True}, "no lora_magnitude_vector"),
        ({"r": RANK + 1}, f"call for {RANK + 1} x 64"),
        ({"rank_pattern": {"(": 1}}, "no regular expression"),
        ({"alpha_pattern": {r"(.*.*)*\d\d": 1}}, "steps"),
        ({"base_model_name_or_path": None}, "base_model_name_or_path is not set"),
        ({"base_model_name_or_path": "/no/such/base"}, "/no/such/base: no such folder"),
    ],
)
def test_a_setting_is_refused_by_name(model, changes, words, tmp_path):
    assert words in refusal("--model", write_lora(tmp_path, model, **changes))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({QUERY + "lora_A.weight": (RANK, 64)}, "pair of factors"),
        ({QUERY + "lora_A.weight": (RANK, 32), QUERY + "lora_B.weight": (64, RANK)}, "right one"),
        ({QUERY.replace(".0.", ".2.") + "lora_A.weight": (RANK, 64)}, "has no place"),
        ({QUERY + "bias": (64,)}, "has no place"),
        ({PREFIX + "score.weight": (2, 64)}, "score.weight is not part"),
        ({PREFIX + "model.embed_tokens.weight": (310, 64)}, "no lm_head to match"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused(model, shapes, words, tmp_path):
    factors = {name: np.zeros(shape) for name, shape in shapes.items()}
    assert words in refusal("--model", model, "--adapter", write_lora(tmp_path, model, factors))


def test_the_wrong_folder_is_refused(model, tmp_path):
    adapter = write_lora(tmp_path, model)
    assert "has no adapter_config.json" in refusal("--model", model, "--adapter", model)
    assert "is an adapter too" in refusal("--model", adapter, "--adapter", adapter)
    assert "--adapter: " in refusal("--model", model, "--adapter", tmp_path / "absent")
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    assert "save_pretrained" in refusal("--model", adapter)
