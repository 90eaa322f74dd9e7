"""`lockstep render` against jinja2, on published templates."""

import json
import subprocess
import time

from tests.support.client import binary
from tests.support.jinja import expected_text
from tests.support.program import public_data

REQUEST_MEMBERS = ["messages", "tools", "add_generation_prompt"]


def differs(folder, template, variables):
    request = {name: variables[name] for name in REQUEST_MEMBERS if name in variables}
    request["chat_template_kwargs"] = {n: v for n, v in variables.items() if n not in request}
    before = time.time()
    command = [binary(), "render", "--model", folder, "--chat-template", template]
    done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True)
    assert done.returncode in (0, 2), done.stderr
    text = done.stdout.decode() if done.returncode == 0 else None
    variables = {"tools": None, "documents": None, **variables}
    # Some print the date, which may have changed meanwhile.
    times = (before, time.time())
    return all(text != expected_text(template.read_text(), variables, now) for now in times)


def test_every_template_gives_the_same_bytes_or_refuses_too(tmp_path):
    folder = public_data("templates")
    conversations = json.loads((folder / "conversations.json").read_text())
    templates = sorted(folder.glob("*.jinja"))
    assert templates and conversations
    assert not [
        (template.name, name)
        for template in templates
        for name, variables in conversations.items()
        if differs(tmp_path, template, variables)
    ]
