"""tools/projection.py, rehearsed on the CPU."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def projection(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    return importlib.import_module("projection")


def test_a_step_is_one_rank_and_its_sums(projection, tmp_path):
    tiny = projection.Shape(3, 64, 16, 8, 16, 256, 512)
    models = {"tiny": tiny, "huge": projection.SHAPES["Llama-3.1-405B"]}
    options = [str(tmp_path), "--device=cpu", "--gpu-memory=8G", "--two-node-us=900"]
    projection.write_projection(models, projection.parse_options(options))
    text = (tmp_path / "projection.md").read_text()
    assert text.startswith("**A projection, not a measurement")
    assert text.count("does not fit 8G") == 4
    rows = [line.split("|")[2:7] for line in text.splitlines() if line.startswith("| tiny")]
    for row, size, sum_us in zip(rows, [2, 4, 8, 16], [6.8, 10, 16, 900], strict=True):
        gpus, rank_ms, shown_us, step_ms, _ = map(float, row)
        assert (gpus, shown_us) == (size, sum_us)
        assert step_ms == pytest.approx(rank_ms + 7 * sum_us / 1000, abs=0.011)


def test_depth_and_message_size_are_extrapolated(projection, monkeypatch):
    def bench(shape, *_, **__):
        return [{"step_ms": 1 + shape.layers / 10, "device": "some"}]

    monkeypatch.setattr(projection, "bench", bench)
    shape = projection.SHAPES["Llama-3.1-70B"]
    assert projection.time_rank(shape, 2, False, "cuda")[0] == pytest.approx(9)
    assert projection.project(shape, 9, 16, 0.5) == ["20.0", "12.22", "82"]
