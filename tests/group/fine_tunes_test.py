"""Checkpoints as training leaves them: the story model, changed in one way at a time."""

import json
import math
import shutil

import pytest

from tests.support import tensors
from tests.support.checkpoint import write_checkpoint
from tests.support.client import values
from tests.support.program import Group, public_data

OPENING = [403, 407, 261, 378]
YARN = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128}


def copy_story(folder, edit=None, **changes):
    shutil.copytree(public_data("stories260K"), folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    if edit:
        path = folder / "model.safetensors"
        tensors.save(path, edit(tensors.load(path)), "float32")
    return folder


def tell(model, token_count, **options):
    with Group(model, max_batch=1, **options) as group:
        story = group.client.generate([1], max_tokens=token_count, temperature=0, logprobs=True)
        return story, group.log()


def test_the_names_that_wrappers_leave(tmp_path):
    def wrap(name):
        inner = name.replace(".self_attn.", "._checkpoint_wrapped_module.self_attn.")
        return f"_orig_mod.module.{inner}"

    model = copy_story(
        tmp_path / "model",
        lambda weights: {wrap(name): array for name, array in weights.items()},
        architectures=["FSDPLlamaForCausalLM"],
    )
    assert tell(model, 4)[0].ids == OPENING


def test_a_stored_head_wins_over_the_tie(tmp_path):
    def add_head(weights):
        head = weights["model.embed_tokens.weight"].copy()
        head[[300, 403]] = head[[403, 300]]
        return weights | {"lm_head.weight": head}

    story, log = tell(copy_story(tmp_path / "model", add_head, tie_word_embeddings=True), 1, tp=2)
    assert story.ids == [300]
    assert log.count("the stored head is used") == 1


def test_attn_factor_multiplies_the_scale_of_yarn(tmp_path):
    def scores(name, **settings):
        model = copy_story(tmp_path / name, rope_scaling=YARN | settings)
        return values(tell(model, 20)[0].logprobs)

    found = scores("part", attn_factor=0.87825)
    whole = 0.87825 * (1 + 0.1 * math.log(4))
    assert found == pytest.approx(scores("whole", attention_factor=whole), abs=1e-5)
    assert found != pytest.approx(scores("plain"), abs=1e-2)


def test_interleaved_sliding_window_is_applied(tmp_path):
    listed = copy_story(tmp_path / "listed", interleaved_sliding_window=[3])
    mistral = {"model_type": "mistral", "architectures": None, "sliding_window": 3}
    ids = tell(listed, 40)[0].ids
    assert ids == tell(copy_story(tmp_path / "mistral", **mistral), 40)[0].ids
    assert ids != json.loads((listed / "expected.json").read_text())["greedy_ids"][:40]


def test_each_setting_that_is_not_applied_is_named_once(tmp_path):
    settings = {
        "sliding_window": 16,
        "logit_scale": 0.5,
        "dual_chunk_attention_config": {"chunk_size": 64},
        "attention_chunk_size": 64,
        "llama_4_scaling": {"beta": 0.1},
        "auto_map": {"AutoModelForCausalLM": "own.Model"},
    }
    log = tell(write_checkpoint(tmp_path / "odd", **settings), 1, tp=2)[1]
    assert [log.count(f" {key} in config.json is not applied") for key in settings] == [1] * 6

    idle = {"sliding_window": 1024, "logit_scale": 1, "auto_map": {"AutoConfig": "own.Config"}}
    assert "not applied" not in tell(write_checkpoint(tmp_path / "plain", **idle), 1)[1]
