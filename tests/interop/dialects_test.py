"""Responses and Messages through their makers' SDKs, which check each reply against their types."""

import asyncio
import datetime
import enum
import typing
import uuid

import anthropic
import openai
import pydantic
import pytest

from tests.support.client import CALL_TIMEOUT_S
from tests.support.scripted_agent import (
    ARGUMENTS,
    CALL,
    ENDLESS,
    FUNCTION,
    GREETING,
    GREETING_REPLY,
    REMARK,
    SCHEMA,
    THINK_ID,
    THOUGHT,
    write_scripted_agent,
)
from tests.support.web import http_group

KEY = "sesame"
# A model that strays from its script into reasoning never comes out of it.
AT_ONCE = {"seed": 1, "logit_bias": {ord("<"): -100, THINK_ID: -100}}
STRICT = {"timeout": CALL_TIMEOUT_S, "max_retries": 0, "_strict_response_validation": True}


def start(agent, **options):
    return http_group(agent, {"LOCKSTEP_API_KEY": KEY}, served_model_name="m", **options)


@pytest.fixture(autouse=True)
def no_proxy_or_tracing(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return write_scripted_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module")
def group(agent):
    with start(agent, tp=2) as shared:
        yield shared


def messages_of(group, key=KEY):
    client = anthropic.Anthropic(base_url=f"http://{group.http_address}", api_key=key, **STRICT)
    return client.messages


def responses_of(group, key=KEY):
    client = openai.OpenAI(base_url=f"http://{group.http_address}/v1", api_key=key, **STRICT)
    return client.responses


@pytest.mark.parametrize("streams", [False, True])
def test_messages_use_a_tool(streams, group):
    messages = [{"role": "user", "content": CALL}]
    fields = {
        "model": "m",
        "messages": messages,
        "tools": [{"name": "get", "input_schema": SCHEMA}],
    }

    def ask():
        if not streams:
            return messages_of(group).create(**fields, max_tokens=50)
        with messages_of(group).stream(**fields, max_tokens=50) as stream:
            return stream.get_final_message()

    message = ask()
    thinking, remark, use = message.content
    assert (thinking.thinking, remark.text, use.input) == (THOUGHT, REMARK, ARGUMENTS)
    result = {"type": "tool_result", "tool_use_id": use.id, "content": GREETING}
    messages.append({"role": "assistant", "content": message.content})
    messages.append({"role": "user", "content": [result]})
    message = ask()
    assert (message.content[0].text, message.stop_reason) == (GREETING_REPLY, "end_turn")
    used = message.usage.input_tokens + message.usage.cache_read_input_tokens
    assert messages_of(group).count_tokens(**fields).input_tokens == used


@pytest.mark.parametrize("streams", [False, True])
def test_responses_use_a_tool(streams, group):
    items = [{"role": "user", "content": CALL}]
    fields = {"model": "m", "input": items, "tools": [{"type": "function", **FUNCTION}]}

    def ask():
        if not streams:
            return responses_of(group).create(**fields)
        return list(responses_of(group).create(**fields, stream=True))[-1].response

    response = ask()
    reasoning, _, use = response.output
    assert (reasoning.content[0].text, response.output_text, use.name) == (THOUGHT, REMARK, "get")
    items += response.output
    items.append({"type": "function_call_output", "call_id": use.call_id, "output": GREETING})
    assert ask().output_text == GREETING_REPLY
    with responses_of(group).stream(**fields) as stream:
        assert stream.get_final_response().output_text == GREETING_REPLY


def test_the_agents_sdk_runs_a_tool_through_responses(group):
    import agents

    agents.set_tracing_disabled(True)
    cities = []

    @agents.function_tool
    def get(city: str):
        cities.append(city)
        return GREETING

    async def answers():
        async with openai.AsyncOpenAI(
            base_url=f"http://{group.http_address}/v1", api_key=KEY
        ) as api:
            guide = agents.Agent("guide", model=agents.OpenAIResponsesModel("m", api), tools=[get])
            streamed = agents.Runner.run_streamed(guide, CALL)
            assert [event async for event in streamed.stream_events()]
            return [streamed.final_output, (await agents.Runner.run(guide, CALL)).final_output]

    assert asyncio.run(answers()) == [GREETING_REPLY] * 2
    assert cities == [ARGUMENTS["city"]] * 2


def test_the_sdks_raise_their_own_errors(group):
    fields = {"model": "m", "messages": [{"role": "user", "content": GREETING}], "max_tokens": 9}
    with pytest.raises(anthropic.AuthenticationError) as caught:
        messages_of(group, "barley").create(**fields)
    anthropic.types.ErrorResponse.model_validate(caught.value.body)
    with pytest.raises(anthropic.NotFoundError):
        messages_of(group).create(**fields | {"model": "other"})
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        responses_of(group).create(model="m", input=GREETING, previous_response_id="resp_1")


def test_a_stream_that_is_cut_off_raises(agent):
    with start(agent, drain_timeout=0) as group:
        messages = [{"role": "user", "content": ENDLESS}]
        streams = {
            anthropic.APIStatusError: messages_of(group).create(
                model="m", messages=messages, max_tokens=1 << 20, stream=True
            ),
            openai.APIError: responses_of(group).create(model="m", input=ENDLESS, stream=True),
        }
        group.process.terminate()
        for error, stream in streams.items():
            with pytest.raises(error, match="draining"):
                list(stream)


class Colour(enum.Enum):
    RED, GREEN = "red", "green"


class Cat(pydantic.BaseModel):
    kind: typing.Literal["cat"]
    lives: int = pydantic.Field(ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: typing.Literal["dog"]
    colour: Colour = pydantic.Field(description="Of its coat.")


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=8)
    born: datetime.date
    id: uuid.UUID
    share: float | None = pydantic.Field(gt=0, lt=1)
    place: tuple[bool, Colour]
    pets: list[typing.Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(
        max_length=2
    )


def test_the_sdks_parse_replies_into_models(group):
    client = openai.OpenAI(base_url=f"http://{group.http_address}/v1", api_key=KEY, **STRICT)
    fields = {"model": "m", "messages": [{"role": "user", "content": GREETING}], "max_tokens": 999}
    # The model has no script for this, so its tokens are random.
    extra = {"extra_body": AT_ONCE}
    chat = client.chat.completions.parse(**fields, response_format=Owner, n=4, **extra)
    response = client.responses.parse(model="m", input=GREETING, text_format=Owner, **extra)
    message = messages_of(group).parse(**fields, output_format=Dog, **extra)
    owners = [choice.message.parsed for choice in chat.choices] + [response.output_parsed]
    assert [type(each) for each in [*owners, message.parsed_output]] == [Owner] * 5 + [Dog]


@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_an_agent_that_must_call_a_tool_runs_to_its_end(api, group):
    import agents  # Slow, and it reads the environment.

    colours = []

    @agents.function_tool
    def paint(colour: Colour) -> str:
        """Paints the door."""
        colours.append(colour)
        return GREETING

    async def answer():
        url = f"http://{group.http_address}/v1"
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
            settings = agents.ModelSettings(
                tool_choice="required", parallel_tool_calls=False, extra_body=AT_ONCE
            )
            model = getattr(agents, api)("m", client)
            painter = agents.Agent("painter", model=model, tools=[paint], model_settings=settings)
            return (await agents.Runner.run(painter, GREETING)).final_output

    assert asyncio.run(answer()) == GREETING_REPLY
    assert [type(colour) for colour in colours] == [Colour]
