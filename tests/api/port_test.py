"""The HTTP port's key and certificate, and what its clients hear when the group stops."""

import os
import re
import signal
import socket
import ssl

import pytest

from tests.support.certificates import write_certificate
from tests.support.client import wait_until
from tests.support.cluster import free_port
from tests.support.program import Server, error_line, lockstep
from tests.support.web import COMPLETIONS, Connection, call, events, http_group, refusal

KEY = "a key"
ENDLESS = {"prompt": [1], "max_tokens": 200_000, "temperature": 0, "ignore_eos": True}


def page(group, path, headers=(), tls=None):
    with Connection(group, tls=tls) as connection:
        reply = connection.send(path, headers=headers).receive()
        return reply.status, reply.read().decode()


def test_all_but_the_probes_need_the_key(model):
    with http_group(model, {"LOCKSTEP_API_KEY": KEY}) as group:
        for wrong in [KEY, "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", f"Basic  {KEY}"]:
            status, reply = call(group, COMPLETIONS, {"prompt": "a"}, {"Authorization": wrong})
            assert (status, reply["error"]["code"]) == (401, "invalid_api_key")
        for path in ["/v1/models", "/v1/models/other", "/metrics", "/nothing"]:
            refusal(group, path, None, 401)
        for right in [{"authorization": f"bearer {KEY}"}, {"x-api-key": KEY}]:
            assert call(group, COMPLETIONS, {"prompt": "a"}, right)[0] == 200
        assert [page(group, "/health"), page(group, "/ready")] == [
            (200, "alive\n"),
            (200, "ready\n"),
        ]
        metrics = page(group, "/metrics", {"Authorization": f"Bearer {KEY}"})[1]
        assert re.search(r'^lockstep_generate_calls_total.*"completed"} 2$', metrics, re.MULTILINE)
        assert KEY not in group.log()


def test_it_speaks_tls_with_the_certificate_of_grpc(long_model, tmp_path):
    root = write_certificate(tmp_path, "root")
    chain, key = write_certificate(tmp_path, "leaf", issuer=root, alternative_names="IP:127.0.0.1")
    tls = ssl.create_default_context(cafile=root[0])
    with http_group(long_model, tls_cert=chain, tls_key=key, max_batch=1) as group:
        with pytest.raises(ConnectionError):
            page(group, "/health")
        with Connection(group, tls=tls) as connection:
            next(events(connection.send(COMPLETIONS, ENDLESS | {"stream": True}).receive()))
        with Connection(group, tls=tls) as connection:
            for streams in (True, False, True):  # They wait for the slot of the one that has left.
                body = ENDLESS | {"max_tokens": 200, "logprobs": 20, "stream": streams}
                connection.send(COMPLETIONS, body | {"user": "x" * 100_000})
                assert b'"finish_reason":"length"' in connection.receive().read()
            assert connection.send(COMPLETIONS, b" " * (17 << 20)).receive_json()[0] == 413


def test_a_port_that_is_open_to_all_is_warned_of(model):
    with http_group(model, http_listen="0.0.0.0:0") as group:
        assert re.findall(r"anyone who can reach (\S+)", group.log()) == [group.http_address]


def test_a_port_that_is_taken_is_named(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = ["--listen", "127.0.0.1:0", "--http-listen", address]
        line = error_line(lockstep("serve", "--model", model, *ports), 1)
    assert f"--http-listen: cannot listen on {address}" in line


def test_it_answers_while_the_group_starts(model):
    token = {"LOCKSTEP_CLUSTER_TOKEN": "token"}
    options = {"nodes": 2, "leader": f"127.0.0.1:{free_port()}", "http_listen": "127.0.0.1:0"}
    with Server(model, token, node_rank=0, **options) as first:
        first.http_address = wait_until(lambda: re.search(r"at http://(\S+)/v1", first.log()))[1]
        assert (page(first, "/health")[0], page(first, "/ready")[0]) == (200, 503)
        assert "starting" in refusal(first, COMPLETIONS, {"prompt": "a"}, 503)["message"]
        with Server(model, token, node_rank=1, **options) as second:
            first.await_ready()
            assert call(first, COMPLETIONS, {"prompt": "a"})[0] == 200
            first.process.terminate()
            assert (first.wait(), second.wait()) == (0, 0)


def test_a_drain_lets_accepted_requests_finish(long_model):
    with (
        http_group(long_model, max_batch=1, drain_timeout=600) as group,
        Connection(group) as running,
        Connection(group, window=1024) as paused,
        Connection(group) as whole,
        Connection(group) as idle,
    ):
        assert idle.send("/v1/models").receive_json()[0] == 200
        running.send(COMPLETIONS, ENDLESS)
        group.client.wait_for_load(1)
        paused.send(COMPLETIONS, ENDLESS | {"max_tokens": 300, "logprobs": 20, "stream": True})
        whole.send(COMPLETIONS, ENDLESS | {"max_tokens": 50})
        group.client.wait_for_load(1, waiting=2)
        group.process.terminate()
        wait_until(lambda: "draining" in group.log())
        assert page(group, "/ready")[0] == 503
        assert "draining" in refusal(group, COMPLETIONS, {"prompt": "a"}, 503)["message"]
        running.close()
        assert whole.receive_json()[1]["usage"]["completion_tokens"] == 50
        group.client.wait_for_load(0)
        assert list(events(paused.receive()))[-1] == "[DONE]"
        assert group.wait() == 0


@pytest.mark.parametrize(("cause", "status"), [("draining", 0), ("rank 1", 1)])
def test_requests_that_are_cut_off_end_with_an_error(cause, status, long_model):
    with (
        http_group(long_model, tp=2, max_batch=2, drain_timeout=0.1) as group,
        Connection(group) as streamed,
        Connection(group) as whole,
        Connection(group) as queued,
    ):
        chunks = events(streamed.send(COMPLETIONS, ENDLESS | {"stream": True}).receive())
        whole.send(COMPLETIONS, ENDLESS)
        group.client.wait_for_load(2)
        queued.send(COMPLETIONS, ENDLESS | {"stream": True, "prompt": [[1], [2]]})
        group.client.wait_for_load(2, waiting=2)
        os.kill(group.pids()[status], signal.SIGKILL if status else signal.SIGTERM)
        *_, last = chunks
        assert cause in last["error"]["message"] and last["error"]["type"] == "server_error"
        assert [whole.receive_json(), queued.receive_json()] == [(503, last)] * 2
        assert group.wait() == status
