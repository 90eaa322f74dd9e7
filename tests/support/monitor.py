"""Reads the HTTP port of a server that was started with metrics_listen="127.0.0.1:0"."""

import contextlib
import http.client
import re

from tests.support.client import CALL_TIMEOUT_S, wait_until

LABEL = r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"'
SAMPLE = re.compile(rf"([\w:]+)(?:\{{((?:{LABEL},?)+)\}})? (?P<value>\S+)")


def monitor_address(server):
    return wait_until(lambda: re.search(r"metrics are at http://(\S+)/metrics", server.log()))[1]


def fetch(server, path, method="GET"):
    """The status and the body."""
    connection = http.client.HTTPConnection(monitor_address(server), timeout=CALL_TIMEOUT_S)
    with contextlib.closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(server):
    """Values by name, or by a tuple of the name and the values of all labels but model_name."""
    samples = {}
    for line in fetch(server, "/metrics")[1].splitlines():
        if not line.startswith("#"):
            match = SAMPLE.fullmatch(line)
            assert match, line
            labels = re.findall(LABEL, match[2] or "")
            others = [value for name, value in labels if name != "model_name"]
            samples[(match[1], *others) if others else match[1]] = float(match["value"])
    return samples
