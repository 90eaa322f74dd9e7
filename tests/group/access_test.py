"""The public port, and the key and the TLS that guard it."""

import json
import socket

import grpc
import pytest
from grpc import StatusCode

from tests.support.certificates import write_certificate
from tests.support.client import SERVICE, Client, endless, failure, message_class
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


def test_tls_serves_those_who_trust_the_certificate(model, tmp_path):
    chain, key = write_certificate(tmp_path, "server", alternative_names="IP:127.0.0.1")
    other, _ = write_certificate(tmp_path, "other", alternative_names="IP:127.0.0.1")
    with Group(model, tls_cert=chain, tls_key=key) as group:
        credentials = grpc.ssl_channel_credentials(chain.read_bytes())
        with grpc.secure_channel(group.address, credentials) as channel:
            reply = channel.unary_unary(SERVICE + "GetStatus")(b"", timeout=30)
        assert message_class("Status").FromString(reply).model == model.name
        assert failure(group.client.status)[0] == StatusCode.UNAVAILABLE
        status = ["status", "--server", group.address]
        assert model.name in lockstep(*status, "--tls-ca", chain).stdout
        for distrust in ([], ["--tls"], ["--tls-ca", other]):
            assert group.address in error_line(lockstep(*status, *distrust), 1)


def test_bad_tls_files_are_named(model, tmp_path):
    chain, key = write_certificate(tmp_path, "server")
    _, other_key = write_certificate(tmp_path, "other")
    for options, cause in [
        (["--tls-cert", chain], "--tls-cert and --tls-key go together"),
        (["--tls-cert", key, "--tls-key", key], "server.key holds no PEM certificate"),
        (["--tls-cert", chain, "--tls-key", chain], "server.pem holds no PEM private key"),
        (["--tls-cert", chain, "--tls-key", other_key], "other.key is not the key of"),
        (["--tls-cert", chain, "--tls-key", tmp_path / "none"], "none: No such file"),
    ]:
        result = lockstep("serve", "--model", model, "--listen", "127.0.0.1:0", *options)
        assert cause in error_line(result, 2)


@pytest.mark.parametrize(
    ("host", "key", "warns"),
    [("0.0.0.0", None, True), ("0.0.0.0", "a key", False), ("localhost", None, False)],
)
def test_a_port_that_is_open_to_all_gets_a_warning(host, key, warns, model):
    with Group(model, {"LOCKSTEP_API_KEY": key}, listen=f"{host}:0") as group:
        assert (f"warning: rank 0: anyone who can reach {group.address}" in group.log()) == warns
