"""The kernels' own tests find no fault under compute-sanitizer."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import binary

PROGRAMS = ["attend_test", "bands_test", "elementwise_test", "project_test", "sample_test"]
TIMEOUT_S = 180
SUMMARIES = {
    "memcheck": "ERROR SUMMARY: 0 errors",
    "synccheck": "ERROR SUMMARY: 0 errors",
    "racecheck": "RACECHECK SUMMARY: 0 hazards",
}


def sanitize(tool, program):
    path = binary().parent / "tests/kernels" / program
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", path]
    if tool == "racecheck" and program in ("bands_test", "project_test"):
        command.append("cublas*")  # Left out: racecheck itself crashes in cuBLASLt's kernels.
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)


def test_kernels_are_clean(device, report):
    if device == "cpu" or not shutil.which("compute-sanitizer"):
        pytest.skip("this needs a GPU and compute-sanitizer")
    jobs = [(tool, program) for tool in SUMMARIES for program in PROGRAMS]
    with ThreadPoolExecutor(len(jobs)) as pool:
        runs = list(pool.map(lambda job: sanitize(*job), jobs))
    faults = [
        f"{tool} on {program}:\n{run.stdout[:2000]}{run.stderr[-500:]}"
        for (tool, program), run in zip(jobs, runs, strict=True)
        if run.returncode or SUMMARIES[tool] not in run.stdout
    ]
    report(f"{len(jobs) - len(faults)} of {len(jobs)} runs are clean under {', '.join(SUMMARIES)}")
    assert not faults, "\n".join(faults)
