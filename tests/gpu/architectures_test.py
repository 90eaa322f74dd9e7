"""Each kind of checkpoint gets the reference's logprobs on the GPU, as closely as bf16 allows."""

import pytest

from tests.support.architectures import CASES
from tests.support.checkpoint import write_checkpoint

# Those that the GPU treats in a way of their own. Heads of size 64 take the tuned path.
GPU_CASES = {
    "fp16": {"head_dim": 64},
    "32 heads on 3 ranks": {"head_dim": 64},
    "28 heads on 8 ranks": {},
    "biases": {"head_dim": 64},
    "QK norm": {"head_dim": 128},
    "window in the last layer": {"head_dim": 64},
}


@pytest.mark.parametrize("case", GPU_CASES)
def test_agrees_with_the_reference(case, logprob_errors, tmp_path):
    tp, changes = CASES[case]
    model = write_checkpoint(tmp_path, **{"torch_dtype": "bfloat16", **changes, **GPU_CASES[case]})
    ours, yardstick = logprob_errors(case, model, model, tp)
    assert ours <= 2 * yardstick
