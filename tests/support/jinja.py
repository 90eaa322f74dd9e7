"""jinja2 as transformers sets it up, and our own engine beside it."""

import copy
import datetime
import functools
import json
import subprocess
import warnings
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.sandbox

from tests.support.client import binary

NOW = 1772600767


class Generation(jinja2.ext.Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        parser.stream.skip()
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("run"), [], [], body).set_lineno(1)

    def run(self, caller):
        return caller()


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception
compiled = functools.lru_cache(maxsize=4)(ENVIRONMENT.from_string)


def expected_text(source, variables, now=NOW):
    """None if jinja2 fails, for whatever reason."""
    strftime_now = datetime.datetime.fromtimestamp(now).strftime
    variables = copy.deepcopy(variables)  # `indent` appends to a list before it fails on it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return compiled(source).render({"strftime_now": strftime_now, **variables})
        except Exception:
            return None


def render_all(sources, variables, max_steps=0):
    """Each source's {"text"} or {"error"}, from our engine."""
    driver = Path(binary()).parent / "tests/chat/jinja_driver"
    job = json.dumps({"variables": variables, "now": NOW, "steps": max_steps, "sources": sources})
    done = subprocess.run([driver], input=job.encode(), stdout=subprocess.PIPE, timeout=300)
    assert done.returncode == 0
    return json.loads(done.stdout)
