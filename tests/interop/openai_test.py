"""Programs that speak HTTP, given only a base URL and a key, against a real model."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anthropic
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.client import CALL_TIMEOUT_S
from tests.support.grammars import (
    admitted_schemas,
    byte_driver,
    check_samples,
    report_samples,
    size,
    speculating,
)
from tests.support.program import Group
from tests.support.web import http_group

# OpenAI's client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

KEY = "the key"
QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]
ANSWER = "The capital of France is Paris."
TOOL_TIMEOUT_S = 600

QUIZ = [
    {"text": "The capital of France is", "choices": ["Paris", "a small fish"], "label": 0},
    {"text": "In São Paulo, people speak", "choices": ["日本語", "Portuguese"], "label": 1},
    {"text": "Two and two make", "choices": ["four, of course.", "1969"], "label": 0},
]


@pytest.fixture(scope="module", autouse=True)
def no_other_server(real_model):
    """Tracing and telemetry are off, and any other address leads to a port of ours that refuses."""
    with socket.socket() as unheard, pytest.MonkeyPatch.context() as patch:
        unheard.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        for name, value in {
            "http_proxy": proxy,
            "https_proxy": proxy,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
            patch.setenv(name.upper(), value)
        for name in ["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"]:
            patch.setenv(name, "1")
        for name in ["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"]:
            patch.setenv(name, "false")
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("OPENAI_API_KEY", KEY)
        yield


@pytest.fixture(scope="module")
def group(real_model):
    options = {"tp": 2, "max_batch": 8, "max_context": 512}
    with http_group(real_model, {"LOCKSTEP_API_KEY": KEY}, **options) as shared:
        yield shared


def url_of(group):
    return f"http://{group.http_address}/v1"


def client_of(group, key=KEY):
    """With no retries to hide a failure."""
    return openai.OpenAI(base_url=url_of(group), api_key=key, max_retries=0, timeout=CALL_TIMEOUT_S)


def run_tool(name, *arguments, folder, **environment):
    result = subprocess.run(
        [Path(sys.executable).with_name(name), *map(str, arguments)],
        env=os.environ | {"HF_DATASETS_CACHE": str(folder / "datasets"), **environment},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=TOOL_TIMEOUT_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_sdk_chats_and_the_replies_fit_its_types(group, real_model):
    fields = {"model": real_model, "messages": MESSAGES, "temperature": 0}
    fields |= {"logprobs": True, "top_logprobs": 2}
    with client_of(group) as client:
        raw = client.chat.completions.with_raw_response.create(**fields)
        whole = ChatCompletion.model_validate_json(raw.text, strict=True)
        with client.chat.completions.stream(
            **fields, stream_options={"include_usage": True}
        ) as run:
            for event in run:
                if event.type == "chunk":
                    ChatCompletionChunk.model_validate(event.chunk.to_dict(), strict=True)
            streamed = run.get_final_completion()
    for reply in (whole, streamed):
        [choice] = reply.choices
        assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")
        *entries, _ = choice.logprobs.content
        assert bytes(byte for entry in entries for byte in entry.bytes).decode() == ANSWER
        assert reply.usage.completion_tokens == len(entries) + 1


def test_the_sdk_completes_and_lists(group, real_model):
    fields = {"model": real_model, "prompt": "Once upon a time", "max_tokens": 6, "n": 2, "seed": 1}
    with client_of(group) as client:
        assert list(client.models.list()) == [client.models.retrieve(real_model)]
        texts = [choice.text for choice in client.completions.create(**fields).choices]
        streamed = ["", ""]
        for chunk in client.completions.create(**fields, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts and texts[0] != texts[1]


def test_the_sdk_raises_the_right_errors(group, real_model):
    with client_of(group, "another") as stranger, pytest.raises(openai.AuthenticationError):
        stranger.models.list()
    with client_of(group) as client:
        with pytest.raises(openai.NotFoundError, match=real_model):
            client.chat.completions.create(model="gpt-4o", messages=MESSAGES)
        with pytest.raises(openai.BadRequestError) as caught:
            client.chat.completions.create(model=real_model, messages=MESSAGES, max_tokens=512)
        assert caught.value.code == "context_length_exceeded"
        with pytest.raises(openai.APIStatusError, match="413"):
            client.completions.create(model=real_model, prompt="a" * 40_000_000)


def test_the_sdk_raises_when_a_rank_is_lost(long_model):
    with http_group(long_model, tp=2, max_batch=1) as group, client_of(group) as client:
        fields = {"max_tokens": 200_000, "stream": True, "extra_body": {"ignore_eos": True}}
        stream = client.completions.create(model="", prompt=[1], **fields)
        os.kill(group.pids()[1], signal.SIGKILL)
        with pytest.raises(openai.APIError, match="rank 1"):
            list(stream)
        assert group.wait() == 1


def test_guidellm_completes_a_run(group, real_model, tmp_path):
    settings = {
        "--backend": f"kind=openai_http,target=http://{group.http_address},api_key={KEY}",
        "--data": "kind=synthetic_text,prompt_tokens=16,output_tokens=4",
        "--profile": "kind=concurrent,streams=2",
        "--constraint": "kind=max_requests,count=6",
        "--output": f"kind=json,path={tmp_path / 'report.json'}",
    }
    words = [word for setting in settings.items() for word in setting]
    environment = {"GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    run_tool("guidellm", "run", "--disable-progress", *words, folder=tmp_path, **environment)
    [benchmark] = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert (totals["successful"], totals["errored"], totals["incomplete"]) == (6, 0, 0)
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == 4


def test_langchain_invokes_and_streams(group, real_model):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(base_url=url_of(group), api_key=KEY, model=real_model, temperature=0)
    reply = chat.invoke(QUESTION)
    assert (reply.content, reply.usage_metadata["output_tokens"]) == (ANSWER, 8)
    assert "".join(chunk.content for chunk in chat.stream(QUESTION)) == ANSWER


def test_the_agents_sdk_runs_and_streams_over_either_api(group, real_model):
    import agents

    async def answers(model_class):
        async with openai.AsyncOpenAI(base_url=url_of(group), api_key=KEY) as client:
            settings = agents.ModelSettings(temperature=0)
            agent = agents.Agent(
                "guide", model=model_class(real_model, client), model_settings=settings
            )
            streamed = agents.Runner.run_streamed(agent, QUESTION)
            assert [event async for event in streamed.stream_events()]
            return [(await agents.Runner.run(agent, QUESTION)).final_output, streamed.final_output]

    agents.set_tracing_disabled(True)
    for model_class in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
        assert asyncio.run(answers(model_class)) == [ANSWER, ANSWER]


def test_anthropics_sdk_chats(group, real_model):
    fields = {"model": real_model, "messages": MESSAGES, "max_tokens": 16}
    fields["extra_body"] = {"temperature": 0}
    with anthropic.Anthropic(base_url=f"http://{group.http_address}", api_key=KEY) as client:
        assert [block.text for block in client.messages.create(**fields).content] == [ANSWER]
        with client.messages.stream(**fields) as stream:
            assert "".join(stream.text_stream) == ANSWER


def test_lm_eval_gets_the_loglikelihoods_of_transformers(group, real_model, tmp_path):
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, QUIZ)))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "quiz.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    models = {
        "local-completions": f"model={real_model},base_url={url_of(group)}/completions",
        "hf": f"pretrained={real_model},dtype=float32,device=cpu",
    }
    # A process of its own, since the hub's client has read this one's environment already.
    script = """
import json, sys, lm_eval, lm_eval.tasks
task, models = map(json.loads, sys.argv[1:])
manager = lm_eval.tasks.TaskManager(include_defaults=False)
for name, settings in models.items():
    run = lm_eval.simple_evaluate(name, settings, [dict(task)], batch_size=4, task_manager=manager)
    with open(name, "w") as out:
        json.dump([each for doc in run["samples"]["quiz"] for each in doc["filtered_resps"]], out)
"""
    run_tool("python", "-c", script, json.dumps(task), json.dumps(models), folder=tmp_path)
    ours, theirs = (json.loads((tmp_path / name).read_text()) for name in models)
    print(
        "the largest difference:", max(abs(a[0] - b[0]) for a, b in zip(ours, theirs, strict=True))
    )
    assert len(ours) == 6 and {is_greedy for _, is_greedy in theirs} == {True, False}
    assert ours == [[pytest.approx(score, abs=1e-3), is_greedy] for score, is_greedy in theirs]


@pytest.mark.skipif(size(True, False), reason="LOCKSTEP_FULL_GRAMMARS is not set")
@pytest.mark.parametrize("drafter", [None, "ngram"])
@pytest.mark.parametrize("tp", [1, 2, 3])
def test_samples_for_a_schema_are_valid(tp, drafter, real_model, tmp_path):
    schemas, count = admitted_schemas(byte_driver(tmp_path))[tp - 1 :: 3], 334
    with Group(real_model, tp=tp, max_context=512, **speculating(drafter)) as group:
        ended = check_samples(group, schemas, count)
        report_samples(group, ended, count, drafter)
    assert ended >= count / 4
