"""Quantised checkpoints get the logprobs of their values on the GPU, as closely as bf16 allows."""

import numpy as np
import pytest

from tests.support.architectures import heads
from tests.support.checkpoint import random_prompt
from tests.support.client import values
from tests.support.quantised import write_quantised
from tests.support.reference import Reference, root_mean_square
from tests.support.tensors import round_to_bf16

SHAPE = {**heads(4, 2, 64), "hidden_size": 256, "intermediate_size": 640}


@pytest.mark.parametrize(("scheme", "tp"), [("awq", 1), ("gptq", 3), ("fp8 by blocks", 2)])
def test_agrees_with_the_reference(scheme, tp, start_group, report, tmp_path):
    model, twin = write_quantised(tmp_path, scheme, **SHAPE)
    prompt = random_prompt(75)
    with start_group(model, tp, max_batch=2, prefill_tokens=32, kv_tokens=256) as group:
        completion = group.client.generate(
            prompt, max_tokens=60, ignore_eos=True, logprobs=True, prompt_logprobs=True, seed=1
        )
    ids = prompt + completion.ids
    exact = Reference(twin, np.float32).score(ids)
    ours = root_mean_square(values(completion.prompt_logprobs + completion.logprobs) - exact)
    yardstick = root_mean_square(Reference(twin, np.float32, round_to_bf16).score(ids) - exact)
    report(f"{scheme}, --tp {tp}: rms logprob error {ours:.4f}, numpy in bf16 {yardstick:.4f}")
    assert ours <= 2 * yardstick
