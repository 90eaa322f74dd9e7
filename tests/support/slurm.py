"""A one-node Slurm of the test's own. It binds every address, so it gets a network of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.client import wait_until
from tests.support.namespaces import Host, skip_unless_allowed

CONFIG = """
ClusterName=test
SlurmctldHost=gpu01(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=gpu01 NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        skip_unless_allowed("--net", "--uts", "--mount", "true")
        if os.geteuid() != 0 or not shutil.which("slurmd"):
            pytest.skip("this needs root, slurm-wlm and munge")
        folder = self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        host = Host(self, "gpu01", folder / "hosts")
        host.learn("127.0.0.1", "gpu01")
        host.ip("address add 127.0.0.2/8 dev lo")  # Or the C library finds no address to resolve.
        self.enter = [*host.enter, "env", f"SLURM_CONF={folder}/slurm.conf"]
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        self._start("slurmctld", "-D")
        self._start("slurmd", "-D")

    def __enter__(self):
        try:
            wait_until(lambda: self.run("sinfo", "--noheader", "--format=%t").strip() == "idle")
        except BaseException:
            print((self.folder / "log").read_text())
            self.close()
            raise
        self.callback(self._cancel_all)
        return self

    def _start(self, *command):
        with (self.folder / "log").open("a") as log:
            daemon = subprocess.Popen([*self.enter, *command], stdout=log, stderr=log)
        self.enter_context(daemon)
        self.callback(daemon.kill)

    def _cancel_all(self):
        self.run("scancel", "--signal=KILL", "--full", "--user=root")
        wait_until(lambda: not self.run("squeue", "--noheader"))

    def run(self, *command, **keywords):
        command = [*self.enter, *map(str, command)]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=60, **keywords
        ).stdout
