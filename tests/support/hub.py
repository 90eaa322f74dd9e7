"""A mock Hugging Face hub and its storage server, on loopback."""

import hashlib
import os
import random
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

MODEL = "owner/model"
COMMIT = "c0" * 20
WEIGHTS = random.Random(1).randbytes(300_000)
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
WANTED = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": 7}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    SINGLE: WEIGHTS,
}
UNWANTED = {"pytorch_model.bin": b"old", "consolidated.safetensors": b"twice"}


def etag_of(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b"", sent_bytes=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent_bytes])


class HubHandler(Handler):
    """Redirects as the real hub does: small files within the site, large ones to storage."""

    def do_GET(self):
        hub = self.server.hub
        hub.hub_requests.append((self.path, self.headers))
        if hub.refusals:
            return self.reply(*hub.refusals.pop(0))
        if self.path.startswith("/api/resolve-cache/"):
            return self.reply(200, {"ETag": '"other"'}, hub.files[self.path.split("/", 3)[-1]])
        repository, rest = self.path[1:].split("/resolve/")
        revision, name = map(unquote, rest.split("/", 1))
        if repository != MODEL:
            return self.reply(401, {})
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        commit = hub.refs.get(revision, revision)
        if commit not in hub.refs.values():
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        if name not in hub.files:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["X-Linked-Etag"] = f'"{hub.etag or etag_of(name, hub.files[name])}"'
        if not name.endswith(".safetensors"):
            return self.reply(307, headers | {"Location": f"/api/resolve-cache/{name}"}, b"moved")
        headers["X-Linked-Size"] = len(hub.files[name])
        return self.reply(302, headers | {"Location": f"{hub.storage}/{rest.split('/')[1]}"}, b"go")

    do_HEAD = do_GET


class StorageHandler(Handler):
    def do_GET(self):
        hub = self.server.hub
        hub.storage_requests.append(self.headers)
        fault = hub.faults.pop(0) if hub.faults else None
        data, status, headers = hub.files[unquote(self.path[1:])], 200, {}
        if self.headers["Range"] and fault != "no ranges":
            first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            status, headers = 206, {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
            data = data[first:]
        if fault == "slow":
            time.sleep(0.5)
        if fault == "expired":
            return self.reply(403, {}, b"expired")
        data = {"corrupt": data[::-1], "long": data + b"more"}.get(fault, data)
        is_paused = fault in ("pause", "pause, then corrupt")
        self.reply(status, headers, data, 1000 if is_paused or fault in ("cut", "stall") else None)
        if is_paused:
            hub.unpausing.wait()
            self.wfile.write(data[1000:] if fault == "pause" else data[:999:-1])
        if fault == "stall":
            hub.closing.wait()


class Hub:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "hf home"
        self.cached = self.home / "hub/models--owner--model"
        self.files, self.refs = WANTED | UNWANTED, {"main": COMMIT}
        self.token = self.etag = None
        self.refusals, self.faults, self.hub_requests, self.storage_requests = [], [], [], []
        self.servers, self.closing, self.unpausing = [], threading.Event(), threading.Event()
        self.endpoint, self.storage = self.serve(HubHandler), self.serve(StorageHandler)

    def serve(self, handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def close(self):
        self.closing.set()
        self.unpausing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def start(self, model=MODEL, files="config tokenizer weights", **variables):
        program = Path(os.environ["LOCKSTEP_BINARY"]).absolute().parent / "tests/hub/resolve"
        defaults = {"HOME": self.folder, "HF_HOME": self.home, "HF_ENDPOINT": self.endpoint + "/"}
        return subprocess.Popen(
            [program, model, *files.split()],
            env=defaults | variables,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        return outcome(self.start(*arguments, **variables))

    def resolve(self, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode == 0, result.stderr
        return self.folder / result.stdout.strip()

    def expect_error(self, status, words, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode == status, result.stderr
        assert words in result.stderr.splitlines()[-1]

    def ranges(self):
        return [headers["Range"] for headers in self.storage_requests]


def outcome(process):
    try:
        output = process.communicate(timeout=60)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
