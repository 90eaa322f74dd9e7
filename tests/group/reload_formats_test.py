"""A reload keeps each matrix's format, and refuses weights that do not fit theirs."""

import shutil

from tests.support.architectures import heads
from tests.support.checkpoint import write_checkpoint
from tests.support.client import failure
from tests.support.lora import write_lora
from tests.support.program import Group
from tests.support.quantised import write_quantised
from tests.support.reloads import answer, train, write_run

SMALL = {"tp": 2, "max_batch": 1, "kv_tokens": 128}
SHAPE = {**heads(4, 2, 64), "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
PACKABLE = SHAPE | {"torch_dtype": "bfloat16"}


def fresh_answer(model, **options):
    with Group(model, **SMALL, **options) as group:
        return answer(group.client)


def test_a_matrix_that_no_longer_packs_on_one_rank_is_refused(tmp_path):
    def prune(weights):
        weights["model.layers.0.mlp.up_proj.weight"][-1, ::2] = 0

    first, second = write_run(tmp_path, **PACKABLE)
    pruned = write_checkpoint(tmp_path / "pruned", prune, **PACKABLE)
    with Group(first, pack_weights="on", reload_root=tmp_path, **SMALL) as group:
        group.client.reload(second)
        message = failure(group.client.reload, pruned)[1]
        assert answer(group.client) == fresh_answer(second, pack_weights="off")
    assert message.startswith("rank 1") and "--pack-weights off" in message


def test_quantization_rounds_the_new_weights_too(tmp_path):
    first, second = write_run(tmp_path)
    with Group(first, quantization="int4", reload_root=tmp_path, **SMALL) as group:
        group.client.reload(second)
        assert answer(group.client) == fresh_answer(second, quantization="int4")


def test_a_quantised_group_takes_only_its_own_format(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    first, _ = write_quantised(tmp_path / "first", "gptq", **SHAPE)
    second, _ = write_quantised(tmp_path / "second", "gptq", prepare=train, **SHAPE)
    plain = write_checkpoint(tmp_path / "plain", **PACKABLE)
    with Group(first, reload_root=tmp_path, **SMALL) as group:
        before = answer(group.client)
        assert "is not quantised as" in failure(group.client.reload, plain)[1]
        group.client.reload(second)
        assert before != answer(group.client) == fresh_answer(second)


def test_a_base_that_came_by_a_reload_must_stay_under_the_root(model, tmp_path):
    adapter = write_lora(tmp_path / "adapter", model)
    base = shutil.copytree(model, tmp_path / "base")
    with Group(model, adapter=adapter, reload_root=tmp_path, **SMALL) as group:
        group.client.reload(base)
        assert "without --adapter" in group.log()
        (base / "model.safetensors").unlink()
        (base / "model.safetensors").symlink_to(model / "model.safetensors")
        assert "leads outside --reload-root" in failure(group.client.reload, adapter)[1]
