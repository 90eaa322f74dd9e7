"""Other versions of NCCL than the machine's own, for groups to load."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

RACING, MENDED = "2.30.4", "2.30.7"

# bool *all_have_nvlink is set, and ncclSuccess returned, in x86-64.
NVLINK_QUERY, ANSWER_YES = "ncclTopoPathAllDirectNVLink", bytes.fromhex("c6060131c0c3")


def _folder_of(version):
    folder = Path(os.environ.get("LOCKSTEP_TEST_NCCL", "/nowhere")) / version
    if not (folder / "libnccl.so.2").exists():
        pytest.skip(f"LOCKSTEP_TEST_NCCL does not name a folder with {version}/libnccl.so.2")
    return folder


@functools.cache
def _copy_that_sees_nvlink(version):
    """NCCL keeps its symmetric kernels for NVLink, though they work between ranks on one card."""
    original, scratch = _folder_of(version) / "libnccl.so.2", tempfile.TemporaryDirectory()
    symbols = subprocess.check_output(["nm", original], text=True, timeout=60).splitlines()
    [address] = [line.split()[0] for line in symbols if NVLINK_QUERY in line and "." not in line]
    with open(shutil.copy(original, scratch.name), "r+b") as library:
        library.seek(int(address, 16))  # Which is also its place in the file.
        library.write(ANSWER_YES)
    return scratch


def with_nccl(version, symmetric=False):
    """The environment in which a group loads it."""
    folder = _copy_that_sees_nvlink(version).name if symmetric else _folder_of(version)
    return {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def with_tuning_log(folder):
    """The environment in which NCCL logs the kernels that it chooses, to files in `folder`."""
    return {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "TUNING",
        "NCCL_DEBUG_FILE": f"{folder}/nccl.%p.log",
    }


def symmetric_sums(folder):
    """The sizes in bytes of the sums for which those files say that it took a symmetric kernel."""
    lines = (line for path in folder.glob("nccl.*.log") for line in path.read_text().splitlines())
    marker = "AllReduce [Symmetric]: "
    return {int(line.partition(marker)[2].split()[0]) for line in lines if marker in line}
