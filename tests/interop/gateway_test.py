"""OpenAI's own client and guidellm, through the real SMG gateway, against groups of two ranks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from lockstep_client import Client

from tests.support.chat_model import (
    ENDLESS,
    GREETING,
    GREETING_REPLY,
    prompt_for,
    write_chat_model,
)
from tests.support.checkpoint import make_tokenizer
from tests.support.client import wait_until
from tests.support.client_commands import run_command
from tests.support.gateway import Gateway
from tests.support.program import Group, error_line, is_alive

# OpenAI's client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

NAME = "chatty"
BENCHMARK_TIMEOUT_S = 600
# Options, the reply, the reason and the tokens. The token that ends a sequence is counted.
ENDINGS = [
    ({}, GREETING_REPLY, "stop", 5),
    ({"max_tokens": 3}, GREETING_REPLY[:3], "length", 3),
    ({"stop": ["wd"]}, "o", "stop", 3),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("models") / NAME)


@pytest.fixture(scope="module")
def group(model):
    with Group(model, tp=2, kv_tokens=1 << 17) as shared:
        yield shared


@pytest.fixture(scope="module")
def gateway(group):
    with Gateway("--server", group.address) as shared:
        yield shared


def chat(gateway, text=GREETING, **options):
    messages = [{"role": "user", "content": text}]
    return gateway.client.chat.completions.create(model=NAME, messages=messages, **options)


def complete(gateway, text=GREETING, **options):
    return gateway.client.completions.create(model=NAME, prompt=text, **options)


def text_of(choice):
    message = getattr(choice, "message", None) or getattr(choice, "delta", None)
    return (message.content or "") if message else choice.text


def greets(gateway):
    return text_of(chat(gateway).choices[0]) == GREETING_REPLY


@pytest.mark.parametrize(("options", "text", "reason", "token_count"), ENDINGS, ids=str)
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [chat, complete])
def test_completions(ask, streams, options, text, reason, token_count, gateway):
    if streams:
        replies = list(ask(gateway, stream=True, stream_options={"include_usage": True}, **options))
    else:
        replies = [ask(gateway, **options)]
    choices = [choice for reply in replies for choice in reply.choices]
    assert "".join(map(text_of, choices)) == text
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + [reason]

    # SMG tokenizes, and adds no BOS of its own.
    prompt = prompt_for(GREETING) if ask is chat else GREETING
    prompt_count = len(make_tokenizer().encode(prompt, add_special_tokens=False).ids)
    usage = replies[-1].usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (prompt_count, token_count)
    assert usage.total_tokens == prompt_count + token_count


def test_several_choices_with_logprobs(gateway):
    reply = chat(gateway, n=3, logprobs=True, top_logprobs=2)
    assert [(each.index, text_of(each)) for each in reply.choices] == [
        (index, GREETING_REPLY) for index in range(3)
    ]
    first = reply.choices[0].logprobs.content[0]
    assert (first.token, len(first.top_logprobs)) == (GREETING_REPLY[0], 2)
    assert first.logprob == pytest.approx(0, abs=1e-3)
    assert reply.usage.completion_tokens == 15


def test_the_model_is_listed_by_its_name(gateway):
    assert [model.id for model in gateway.client.models.list()] == [NAME]


def test_a_refusal_reaches_the_client_and_harms_no_one(gateway):
    with pytest.raises(openai.BadRequestError, match="exceed the context"):
        chat(gateway, max_tokens=200_000)
    with pytest.raises(openai.BadRequestError, match="uniqueItems at #"):
        chat(gateway, response_format=json_schema({"uniqueItems": True}))
    assert greets(gateway)


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


def test_a_schema_is_passed_on(gateway):
    reply = chat(gateway, response_format=json_schema({"const": {"a": 1}}))
    assert reply.choices[0].message.content == '{"a": 1}'


@pytest.mark.parametrize("ask", [chat, complete])
def test_a_dropped_stream_frees_its_pages(ask, gateway, group):
    with ask(gateway, ENDLESS, max_tokens=100_000, stream=True) as stream:
        next(stream)
        assert group.client.wait_for_load(1).kv_tokens_used > 0
    group.client.assert_all_pages_return()


def test_guidellm_completes_a_run(gateway, model, tmp_path):
    settings = {
        "--backend": f"kind=openai_http,target={gateway.url.removesuffix('/v1')},model={NAME}",
        "--tokenizer": f"kind=huggingface_auto,model={model}",
        "--data": "kind=synthetic_text,prompt_tokens=32,output_tokens=8",
        "--profile": "kind=concurrent,streams=2",
        "--constraint": "kind=max_requests,count=10",
        "--output": f"kind=json,path={tmp_path / 'report.json'}",
    }
    command = [Path(sys.executable).with_name("guidellm"), "run", "--disable-progress"]
    result = subprocess.run(
        command + [word for setting in settings.items() for word in setting],
        env=os.environ | gateway.environment | {"GUIDELLM__MAX_WORKER_PROCESSES": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=BENCHMARK_TIMEOUT_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    [benchmark] = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert (totals["successful"], totals["errored"], totals["incomplete"]) == (10, 0, 0)
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == 8


def test_service_goes_on_when_one_of_two_groups_is_killed(model, group):
    with (
        Group(model, tp=2, kv_tokens=1 << 17) as doomed,
        Gateway("--server", group.address, "--server", doomed.address) as gateway,
    ):
        # The gateway routes by prefix and load, so it takes some requests to reach a given group.
        streams = []
        while not doomed.client.status().running_requests:
            assert len(streams) < 20
            text = chr(ord("a") + len(streams)) * 100 + ENDLESS
            streams.append(complete(gateway, text, max_tokens=100_000, stream=True))
            next(streams[-1])
        doomed.process.kill()
        assert doomed.wait() == -signal.SIGKILL
        with pytest.raises(openai.APIError):
            list(streams[-1])
        for stream in streams:
            stream.close()
        # Also for the prompt whose prefix the dead group had cached.
        assert complete(gateway, text, max_tokens=2).choices[0].text == "zx"
        assert all(greets(gateway) for _ in range(20))
    group.client.assert_all_pages_return()


def test_a_gateway_without_the_files_fetches_the_tokenizer(tmp_path):
    model = write_chat_model(tmp_path / NAME)
    with Group(model, tp=2) as group:
        with Client(group.address) as client:
            client.chat_template()  # From now on the group has its archive in memory.
        shutil.rmtree(model)
        with Gateway("--server", group.address) as gateway:
            assert greets(gateway)
        assert gateway.process.returncode == 0  # After SIGTERM.


def test_a_group_of_its_own_is_on_loopback_and_stops_with_it(model):
    with Gateway("--model", model, "--tp", 2, "--", "--device", "cpu") as gateway:
        assert greets(gateway)
        hosts, pids = gateway.listening_hosts(), gateway.pids()
        assert len(hosts) >= 3 and set(hosts) <= {"127.0.0.1", "[::ffff:127.0.0.1]"}
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.wait() == 0
        assert len(pids) == 3 and not any(map(is_alive, pids))


def test_it_exits_with_1_when_its_group_dies(model):
    with Gateway("--model", model, "--tp", 2, "--", "--device", "cpu") as gateway:
        pids = gateway.pids()
        os.kill(pids[-1], signal.SIGKILL)
        assert gateway.wait() == 1
        assert "the group has exited" in gateway.log().splitlines()[-1]
        wait_until(lambda: not any(map(is_alive, pids)))


def test_a_port_in_use_and_a_missing_server_are_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = ["--server", f"127.0.0.1:{unheard.getsockname()[1]}"]
        port = taken.getsockname()[1]
        assert f"--port {port}" in error_line(run_command("gateway", "--port", port, *server), 2)
        assert server[1] in error_line(run_command("gateway", "--port", 0, *server), 1)
