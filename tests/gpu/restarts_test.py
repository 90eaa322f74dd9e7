"""A group starts every time. A fault in the first collectives can spare most starts.

LOCKSTEP_TEST_STARTS sets how many there are.
"""

import os

from tests.support.checkpoint import write_checkpoint
from tests.support.program import lockstep


def test_three_ranks_start_again_and_again(device, mps_environment, tmp_path):
    model = write_checkpoint(tmp_path, torch_dtype="bfloat16", hidden_size=512, head_dim=64)
    options = ["--model", model, "--device", device, "--tp", 3, "--share-gpu", "--prompt-ids", 1]
    options += ["--prefill-tokens", 32, "--kv-tokens", 256, "--max-tokens", 2]
    for start in range(int(os.environ.get("LOCKSTEP_TEST_STARTS", "30"))):
        result = lockstep("generate", *options, environment=mps_environment)
        assert result.returncode == 0, f"start {start}: {result.stderr}"
