"""`lockstep bench quality` gives on a GPU what it gives on the CPU, within bf16 error."""

import json

import pytest

from tests.support.checkpoint import write_checkpoint
from tests.support.program import lockstep


def test_the_figures_are_the_cpus(device, tmp_path):
    model, text = write_checkpoint(tmp_path), tmp_path / "text"
    text.write_text("In 1969, the café served 1,200 cups a day.\n" * 8, encoding="utf-8")

    def measure(where):
        options = ["--text", text, "--quantization", "int4", "--device", where, "--json"]
        result = lockstep("bench", "quality", "--model", model, *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    assert measure(device) == pytest.approx(measure("cpu"), rel=0.1)
