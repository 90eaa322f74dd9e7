"""Starts groups whose ranks share one GPU.

LOCKSTEP_TEST_DEVICE=cpu rehearses these tests on the CPU, with smaller shapes and no graphs.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.card import has_gpu
from tests.support.checkpoint import random_prompt
from tests.support.client import binary, values
from tests.support.program import EXIT_TIMEOUT_S, Group
from tests.support.reference import Reference, root_mean_square
from tests.support.tensors import round_to_bf16

WITH_MPS = Path(__file__).parents[2] / "tools/with-mps"


@pytest.fixture(scope="session", autouse=True)
def device():
    if os.environ.get("LOCKSTEP_TEST_DEVICE") == "cpu":
        return "cpu"
    if not has_gpu():
        pytest.skip("there is no GPU: nvidia-smi is missing, or lists none")
    if b"libnccl" not in binary().read_bytes():
        pytest.skip("the program was built without CUDA")
    return "cuda"


@pytest.fixture(scope="session")
def gpu(device):
    """For tests that the CPU cannot rehearse."""
    if device == "cpu":
        pytest.skip("it needs a GPU")


@pytest.fixture(scope="session")
def mps_environment(device):
    """For the groups alone: the daemon waits for its clients, so this process must not be one."""
    if device == "cpu" or "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        yield {}
        return
    holder = [WITH_MPS, "sh", "-c", 'echo "$CUDA_MPS_PIPE_DIRECTORY" && exec cat']
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mps:
        pipes = mps.stdout.readline().strip()
        assert pipes, "the MPS daemon did not start"
        yield {"CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_VISIBLE_DEVICES": None}
        mps.communicate(timeout=EXIT_TIMEOUT_S)


@pytest.fixture(scope="session")
def start_group(device, mps_environment):
    def start(model, tp, environment=None, **options):
        environment = (mps_environment if tp > 1 else {}) | (environment or {})
        return Group(model, environment, device=device, share_gpu=True, tp=tp, **options)

    return start


@pytest.fixture
def report(capsys):
    """Prints measured figures, also when the test passes."""

    def show(line):
        with capsys.disabled():
            print(f"\n{line}", flush=True)

    return show


@pytest.fixture
def logprob_errors(start_group, report):
    """Our rms error on `model`, and numpy's in bf16, against `plain`'s weights in fp32."""

    def measure(name, model, plain, tp, prefill_tokens=32, peer=Reference):
        prompt, limits = random_prompt(75), {"max_batch": 2, "kv_tokens": 256}
        with start_group(model, tp, prefill_tokens=prefill_tokens, **limits) as group:
            completion = group.client.generate(
                prompt, max_tokens=60, ignore_eos=True, logprobs=True, prompt_logprobs=True, seed=1
            )
        ids = prompt + completion.ids
        exact = Reference(plain, np.float32).score(ids)
        ours = root_mean_square(values(completion.prompt_logprobs + completion.logprobs) - exact)
        yardstick = root_mean_square(peer(plain, np.float32, round_to_bf16).score(ids) - exact)
        report(f"{name}, --tp {tp}: rms logprob error {ours:.4f}, numpy in bf16 {yardstick:.4f}")
        return ours, yardstick

    return measure
