"""Groups of several launched processes: by hand, or under a real launcher."""

import contextlib
import json
import os
import random
import signal
import socket
import sys
import time

from tests.support.client import wait_until
from tests.support.program import Server, children, is_alive, lockstep

TOKEN = {"LOCKSTEP_CLUSTER_TOKEN": "a secret of the ranks"}
COMPLETION = ["--prompt-ids", "1,2,3", "--max-tokens", 40, "--ignore-eos", "--seed", 1, "--json"]


def free_port():
    """The next one is free too. Both are below those that the system deals out to connections."""
    while True:
        port = random.SystemRandom().randrange(10000, 20000, 2)
        with socket.socket() as own, socket.socket() as following, contextlib.suppress(OSError):
            own.bind(("127.0.0.1", port))
            following.bind(("127.0.0.1", port + 1))
            return port


def mpirun(count):
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *flags, "--mca", "oob_tcp_if_include", "lo", "-np", count]


def torchrun(count):
    flags = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--no-python"]
    return [sys.executable, "-m", "torch.distributed.run", *flags, f"--nproc-per-node={count}"]


def sampled_ids(*source, under=()):
    """The tokens of one seeded request, from `--server` or from `--model`."""
    result = lockstep("generate", *source, *COMPLETION, under=under)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["token_ids"]


def seconds_until_gone(pids):
    started_s = time.monotonic()
    wait_until(lambda: not any(map(is_alive, pids)))
    return time.monotonic() - started_s


class Cluster(contextlib.ExitStack):
    """Launches nodes by hand, on loopback or on `hosts`. All are stopped at the end."""

    def __init__(self, model, nodes, hosts=None, environment=TOKEN, **options):
        super().__init__()
        self.hosts, self.environment, self.nodes = hosts, environment, {}
        self.leader = "node0:29555" if hosts else f"127.0.0.1:{free_port()}"
        self.options = {"model": model, "nodes": nodes, "leader": self.leader, **options}

    def launch(self, index, environment=None, under=(), **changes):
        options = {**self.options, "node_rank": index, **changes}
        under = [*(self.hosts[index].enter if self.hosts else ()), *under]
        node = Server(environment=self.environment | (environment or {}), under=under, **options)
        self.nodes.setdefault(index, node)
        return self.enter_context(node)

    def launch_all(self):
        """The leader last."""
        return [self.launch(index) for index in reversed(range(self.options["nodes"]))][::-1]

    def start(self):
        leader = self.launch_all()[0]
        leader.await_ready()
        return leader

    def pids(self):
        """By rank, once all have joined."""
        heads = [self.nodes[index].process.pid for index in sorted(self.nodes)]
        return [pid for head in heads for pid in [head, *sorted(children(head))]]

    def freeze(self, pid):
        os.kill(pid, signal.SIGSTOP)
        self.callback(lambda: is_alive(pid) and os.kill(pid, signal.SIGKILL))
