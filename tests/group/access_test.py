"""The public port, and the key that guards it."""

import json
import socket

import pytest
from grpc import StatusCode

from tests.support.client import Client, endless, failure
from tests.support.program import Group, error_line, lockstep

KEY = "open sesame"


@pytest.fixture(scope="module")
def guarded(model):
    with Group(model, {"LOCKSTEP_API_KEY": KEY}, tp=2) as group:
        yield group


def test_a_taken_port_is_not_shared(group, model):
    result = lockstep("serve", "--model", model, "--device", "cpu", "--listen", group.address)
    assert group.address in error_line(result, 1)
    assert group.client.status().ranks[0].pid == group.process.pid


def test_ranks_and_commands_go_past_a_proxy(model):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        environment = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], proxy)
        environment |= {"no_proxy": None, "no_grpc_proxy": None}
        with Group(model, environment, tp=2, join_timeout=10) as group:
            result = lockstep("status", "--server", group.address, environment=environment)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("key", [None, "wrong", KEY[:-1], KEY + "e", KEY.upper()])
def test_every_method_refuses_a_wrong_key(key, guarded):
    with Client(guarded.address, key) as client:
        codes = {
            failure(client.run, endless(max_tokens=1))[0],
            failure(client.tokenize, "a")[0],
            failure(client.detokenize, [1])[0],
            failure(client.status)[0],
        }
    assert codes == {StatusCode.UNAUTHENTICATED}


def test_the_right_key_is_served_and_never_logged(guarded):
    with Client(guarded.address, KEY) as client:
        assert len(client.run(endless(max_tokens=3)).ids) == 3
    assert KEY not in guarded.log()


def test_commands_send_the_key(guarded, tmp_path):
    status = ["status", "--server", guarded.address, "--json"]
    assert "LOCKSTEP_API_KEY" in error_line(lockstep(*status), 1)
    (tmp_path / "key").write_text(f"\ufeff{KEY}\r\n")
    for result in (
        lockstep(*status, environment={"LOCKSTEP_API_KEY": KEY}),
        lockstep(*status, "--api-key-file", tmp_path / "key"),
    ):
        assert len(json.loads(result.stdout)["ranks"]) == 2


def test_a_server_takes_its_key_from_a_file_but_not_an_empty_one(model, tmp_path):
    path = tmp_path / "key"
    path.write_text("\n")
    result = lockstep("serve", "--model", model, "--listen", "127.0.0.1:0", "--api-key-file", path)
    assert "--api-key-file" in error_line(result, 2)
    path.write_text(KEY + "\n")
    with Group(model, api_key_file=path) as group, Client(group.address, KEY) as client:
        assert failure(group.client.status)[0] == StatusCode.UNAUTHENTICATED
        assert client.status().model == model.name
