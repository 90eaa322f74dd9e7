"""Starts a group through a launcher, and leaves none of it behind."""

import contextlib
import ctypes
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.program import Failure, run_json

POLL_S = 0.05
EXIT_TIMEOUT_S = 60
PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def cause_in(log: Path) -> str:
    """Our first error, which a launcher's own complaints follow."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    errors = [line.partition("error: ")[2] for line in lines if "error: " in line]
    return f"{errors[0]}; see {log}" if errors else f"see {log}"


def await_address(launcher: subprocess.Popen[bytes], ready: Path, timeout_s: float) -> str:
    deadline_s = time.monotonic() + timeout_s
    # NFS remembers that a file was missing for longer than it remembers a folder's listing.
    while ready.name not in os.listdir(ready.parent):
        if launcher.poll() is not None:
            raise Failure(f"it ended with status {launcher.returncode} before it was ready")
        if time.monotonic() > deadline_s:
            raise Failure(f"it was not ready in {timeout_s:g} s (--start-timeout)")
        time.sleep(POLL_S)
    return ready.read_text().strip()


def local_leader(address: str, ready: Path) -> int | None:
    """Rank 0's process, if it runs here. Only our own has this ready file on its command line."""
    with contextlib.suppress(Failure, OSError):
        pid: int = run_json("status", "--server", address)[0]["ranks"][0]["pid"]
        if os.fsencode(ready) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
            return pid
    return None


def stop(launcher: subprocess.Popen[bytes], leader: int | None) -> None:
    """Rank 0 ends its group in order, while launchers kill theirs, so it is asked first."""
    attempts = [(leader, signal.SIGTERM)] if leader else []
    attempts += [(launcher.pid, signal.SIGTERM), (-launcher.pid, signal.SIGKILL)]
    for pid, number in attempts:
        if launcher.poll() is not None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            launcher.wait(EXIT_TIMEOUT_S)


@contextlib.contextmanager
def launched(command: list[str], log: Path, timeout_s: float) -> Iterator[str]:
    """Runs a command that ends in `lockstep serve ...`, and gives the group's address."""
    ready = log.absolute().with_suffix(f".{secrets.token_hex(4)}.ready")
    with log.open("wb") as output:
        # In a session of its own, so that Ctrl-C reaches only this script, which then stops it.
        launcher = subprocess.Popen(
            [*command, "--ready-file", str(ready)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
    leader = None
    try:
        address = await_address(launcher, ready, timeout_s)
        leader = local_leader(address, ready)
        yield address
    except Failure as failure:
        raise Failure(f"{failure}; {cause_in(log)}") from None
    finally:
        stop(launcher, leader)
        ready.unlink(missing_ok=True)
    if leader and launcher.returncode:
        raise Failure(f"it ended with status {launcher.returncode}; {cause_in(log)}")
