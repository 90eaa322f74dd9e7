"""The tools that operators point at a group: grpcurl, gRPC's health client and promtool."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.checkpoint import write_checkpoint
from tests.support.client import CALL_TIMEOUT_S, endless
from tests.support.monitor import fetch
from tests.support.program import Group

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep"


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("model"))
    name = 'a "quoted" \\ name\non two lines'
    with Group(folder, tp=2, served_model_name=name, metrics_listen="127.0.0.1:0") as shared:
        yield shared


def run(package, name, *arguments, stdin=""):
    program = shutil.which(name, path=CACHE / package / "bin") or name
    return subprocess.run(
        [program, *arguments],
        input=stdin,
        env={**os.environ, "no_proxy": "127.0.0.1"},
        capture_output=True,
        encoding="utf-8",
        timeout=CALL_TIMEOUT_S,
    )


def grpcurl(group, *arguments, request=None):
    data = ["-d", json.dumps(request)] if request else []
    result = run("grpcurl", "grpcurl", "-plaintext", *data, group.address, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def messages(output):
    return json.loads("[" + output.replace("}\n{", "},{") + "]")


def test_grpcurl_lists_and_describes(group):
    services = {"lockstep.v1.Inference", "vllm.grpc.engine.VllmEngine", "grpc.health.v1.Health"}
    assert services < set(grpcurl(group, "list").split())
    assert "lockstep.v1.Inference.Tokenize" in grpcurl(group, "list", "lockstep.v1.Inference")
    assert all(f"{name} is a service" in grpcurl(group, "describe") for name in services)
    assert "string text = 1;" in grpcurl(group, "describe", "lockstep.v1.GenerateRequest")


def test_grpcurl_generates_through_both_services(group):
    expected = group.client.run(endless("héllo", max_tokens=5))
    fields = {"max_tokens": 5, "ignore_eos": True}
    request = {"text": "héllo", "sampling": {"temperature": 0}, **fields}
    replies = messages(grpcurl(group, "lockstep.v1.Inference/Generate", request=request))
    assert "".join(each.get("text", "") for each in replies) == expected.text
    assert replies[-1]["finishReason"] == "FINISH_REASON_LENGTH"
    request = {"text": "héllo", "sampling_params": {"temperature": 0, **fields}}
    (reply,) = messages(grpcurl(group, "vllm.grpc.engine.VllmEngine/Generate", request=request))
    assert reply["complete"]["outputIds"] == expected.ids


def test_health_with_the_standard_clients(group):
    assert json.loads(grpcurl(group, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    stub, request = (
        health_pb2_grpc.HealthStub(group.client.channel),
        health_pb2.HealthCheckRequest(),
    )
    for reply in stub.Check(request), next(stub.Watch(request)):
        assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_promtool_finds_only_the_colons_of_vllms_names(group):
    group.client.run(endless(max_tokens=5))
    result = run("prometheus", "promtool", "check", "metrics", stdin=fetch(group, "/metrics")[1])
    names = ["kv_cache_usage_perc", "num_requests_running", "num_requests_waiting"]
    names += [f"spec_decode_num_{x}_total" for x in ("accepted_tokens", "draft_tokens", "drafts")]
    findings = sorted((result.stdout + result.stderr).splitlines())
    assert findings == [f"vllm:{name} metric names should not contain ':'" for name in names]
