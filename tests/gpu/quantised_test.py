"""Quantised checkpoints get the logprobs of their values on the GPU, as closely as bf16 allows."""

import pytest

from tests.support.architectures import heads
from tests.support.quantised import write_quantised

SHAPE = {**heads(4, 2, 64), "hidden_size": 256, "intermediate_size": 640}


@pytest.mark.parametrize(("scheme", "tp"), [("awq", 1), ("gptq", 3), ("fp8 by blocks", 2)])
def test_agrees_with_the_reference(scheme, tp, logprob_errors, tmp_path):
    model, twin = write_quantised(tmp_path, scheme, **SHAPE)
    ours, yardstick = logprob_errors(scheme, model, twin, tp)
    assert ours <= 2 * yardstick
