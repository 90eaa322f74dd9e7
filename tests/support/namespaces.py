"""Hosts of the test's own: namespaces that reach each other, and nothing else."""

import contextlib
import shutil
import subprocess

import pytest


def run(*command):
    subprocess.run(list(map(str, command)), check=True, timeout=60, stdin=subprocess.DEVNULL)


def skip_unless_allowed(*flags):
    if not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
        pytest.skip("this needs ip, nsenter and unshare")
    trial = subprocess.run(["unshare", *flags], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        pytest.skip(f"namespaces are not allowed here: {trial.stderr.strip()}")


class Host:
    """A network, a host name and mounts of its own, for as long as `stack` is open."""

    def __init__(self, stack, name, hosts_file):
        flags = ["--net", "--uts", "--mount"]
        script = 'echo "$0" > /proc/sys/kernel/hostname && mount --bind "$1" /etc/hosts'
        script += " && ip link set lo up && echo up && exec cat"
        self.hosts_file = hosts_file
        hosts_file.write_text("127.0.0.1 localhost\n")
        holder = ["unshare", *flags, "sh", "-c", script, name, hosts_file]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.holder = stack.enter_context(subprocess.Popen(holder, **pipes))
        assert self.holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", f"--target={self.holder.pid}", *flags]

    def ip(self, line):
        run(*self.enter, "ip", *line.split())

    def learn(self, address, name):
        with self.hosts_file.open("a") as file:
            print(address, name, file=file)


class Network(contextlib.ExitStack):
    """node0, node1, ... on one switch. As on Debian, a host's own name is a loopback address."""

    def __init__(self, count, folder):
        super().__init__()
        trial = "ip link add bridge0 type bridge && ip link add port0 type veth"
        skip_unless_allowed("--net", "--uts", "--mount", "sh", "-c", trial)
        self.switch = Host(self, "switch", folder / "switch")
        self.switch.ip("link add bridge0 up type bridge")
        self.hosts = [Host(self, f"node{i}", folder / f"node{i}") for i in range(count)]
        for i, host in enumerate(self.hosts):
            self.switch.ip(f"link add port{i} type veth peer name eth0 netns {host.holder.pid}")
            self.switch.ip(f"link set port{i} master bridge0 up")
            host.ip(f"address add {self.address(i)}/24 dev eth0")
            host.ip("link set eth0 up")
            host.learn("127.0.1.1", f"node{i}")

    @staticmethod
    def address(index):
        return f"10.0.0.{index + 1}"

    def publish_leader(self):
        for host in self.hosts[1:]:
            host.learn(self.address(0), "node0")

    def cut_off(self, index):
        """Its packets vanish, and it is told nothing."""
        self.switch.ip(f"link set port{index} nomaster")
