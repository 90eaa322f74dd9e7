"""What the tests of translated dialects share."""

import itertools
import json
import re

from tests.support.web import Connection, call


def named_events(reply):
    """The data of a stream whose events each have their type as their name."""
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/event-stream")
    while name := reply.readline().decode():
        [line] = reply.readline().decode().splitlines()
        data = json.loads(line.removeprefix("data: "))
        assert (name, reply.readline()) == (f"event: {data['type']}\n", b"\n")
        yield data


def stream_events(server, path, **fields):
    with Connection(server) as connection:
        return list(named_events(connection.send(path, {**fields, "stream": True}).receive()))


def without_repeats(items):
    return [item for item, _ in itertools.groupby(items)]


def template_inputs(server, path, **fields):
    """What the scripted agent's template is given: its switches, the tools, and each message."""
    inputs = []
    while True:
        arguments = fields.get("chat_template_kwargs", {}) | {"show": len(inputs)}
        _, reply = call(server, path, fields | {"chat_template_kwargs": arguments})
        shown = re.search("<<(.*)>>", reply["error"]["message"])
        assert shown, reply
        if not shown[1]:
            return inputs
        inputs.append(json.loads(shown[1]))
