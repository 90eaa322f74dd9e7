"""Each kind of checkpoint gets the reference's logprobs on the GPU, as closely as bf16 allows."""

import numpy as np
import pytest

from tests.support.architectures import CASES
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import values
from tests.support.reference import Reference, root_mean_square
from tests.support.tensors import round_to_bf16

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
def test_agrees_with_the_reference(case, start_group, report, tmp_path):
    tp, changes = CASES[case]
    model = write_checkpoint(tmp_path, **{"torch_dtype": "bfloat16", **changes, **GPU_CASES[case]})
    prompt = random_prompt(75)
    with start_group(model, tp, max_batch=2, prefill_tokens=32, kv_tokens=256) as group:
        completion = group.client.generate(
            prompt, max_tokens=60, ignore_eos=True, logprobs=True, prompt_logprobs=True, seed=1
        )
    ids = prompt + completion.ids
    exact = Reference(model, np.float32).score(ids)
    ours = root_mean_square(values(completion.prompt_logprobs + completion.logprobs) - exact)
    yardstick = root_mean_square(Reference(model, np.float32, round_to_bf16).score(ids) - exact)
    report(f"{case}, --tp {tp}: rms logprob error {ours:.4f}, numpy in bf16 {yardstick:.4f}")
    assert ours <= 2 * yardstick
