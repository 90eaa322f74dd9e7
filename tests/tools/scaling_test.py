"""tools/scaling on small CPU groups."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checkpoint import CONFIG, write_checkpoint
from tests.support.client import wait_until
from tests.support.cluster import free_port
from tests.support.program import START_TIMEOUT_S

SCALING = Path(__file__).parents[2] / "tools/scaling"
QUICK = ["--batch=2", "--prompt-tokens=4", "--output-tokens=100"]


@pytest.fixture
def model(tmp_path):
    """Only a config. Three ranks split its heads, channels and vocabulary unevenly."""
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"mlp_bias": True}))
    return tmp_path


def start(model, out, *arguments):
    return subprocess.Popen(
        [SCALING, "--model", model, "--out", out, *QUICK, *arguments],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdout=subprocess.DEVNULL,
    )


def processes_naming(path):
    found = []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [command_line.parent.name] * (bytes(path) in command_line.read_bytes())
    return found


def scale(model, out, *arguments):
    """The exit status, and the table's cells by size."""
    status = start(model, out, *arguments).wait(START_TIMEOUT_S)
    assert not processes_naming(out) and not list(out.glob("*.ready"))
    lines = (out / "scaling.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    return status, {int(row[0]): row[1:] for row in rows[2:]}


def test_random_weights_do_not_depend_on_the_size(model, tmp_path):
    out = tmp_path / "out put"
    status, rows = scale(model, out, "--sizes=3,5,1", "--random-weights", "--device", "cpu")
    assert (status, list(rows)) == (0, [1, 3, 5]), rows
    assert (rows[1][0], rows[3][0]) == ("1", "1, shared")
    assert float(rows[3][-1].split()[0]) < 1e-4
    for speed in 1, 3:
        efficiency = float(rows[3][speed]) / float(rows[1][speed]) / 3
        assert int(rows[3][speed + 1].rstrip("%")) == pytest.approx(100 * efficiency, abs=1)
    assert rows[5][-1] == "skipped: the model has 4 heads"
    assert "Ranks shared a device" in (out / "scaling.md").read_text()
    assert (out / "scaling.png").read_bytes().startswith(b"\x89PNG")


def test_a_size_that_disagrees_or_cannot_start_fails_the_run(tmp_path):
    """The launcher hands each size a model of its own, and the third has none."""
    write_checkpoint(tmp_path / "1-1")
    write_checkpoint(tmp_path / "1-2", rope_theta=5000.0)
    launcher = f"""sh -c 'exec "$@" --model {tmp_path}/{{nodes}}-{{ranks}}' sh"""
    options = ["--launcher", launcher, "--gpus-per-node=2", "--device=cpu"]
    status, rows = scale(tmp_path / "1-1", tmp_path / "out", "--sizes=1,2", *options)
    assert status == 1 and rows[2][-1].startswith("DISAGREES")
    status, rows = scale(tmp_path / "1-1", tmp_path / "out", "--sizes=1,3", *options)
    assert status == 1 and rows[3][-1].startswith("FAILED") and "/2-3" in rows[3][-1]


def test_a_size_that_does_not_fit_is_not_started(model, tmp_path):
    options = ["--sizes=2", "--gpu-memory=1G", "--launcher=false"]
    status, rows = scale(model, tmp_path / "out", *options)
    assert (status, rows[2][-1]) == (1, "skipped: does not fit a GPU of 1 GiB")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_the_script(model, tmp_path, number):
    out, endless = tmp_path / "out", ["--output-tokens=1000", "--batch=256"]
    script = start(model, out, "--sizes=2", "--random-weights", "--device=cpu", *endless)
    wait_until(lambda: list(out.glob("*.ready")), START_TIMEOUT_S)
    assert len(processes_naming(out)) >= 3
    script.send_signal(number)
    assert script.wait(START_TIMEOUT_S) != 0
    wait_until(lambda: not processes_naming(out))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_through_mpirun(model, tmp_path):
    launcher = "mpirun --allow-run-as-root --oversubscribe --bind-to none -np {ranks}"
    options = ["--sizes=1,2", "--launcher", launcher, "--random-weights", "--device=cpu"]
    options += [f"--leader=127.0.0.1:{free_port()}"]
    status, rows = scale(model, tmp_path / "out", *options)
    assert (status, rows[2][0]) == (0, "1, shared"), rows
    assert (tmp_path / "out/size-2.log").read_text().count("is up in") == 1
