"""Starts groups whose ranks share one GPU.

LOCKSTEP_TEST_DEVICE=cpu rehearses these tests on the CPU, with smaller shapes and no graphs.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.card import has_gpu
from tests.support.client import binary
from tests.support.program import EXIT_TIMEOUT_S, Group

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
