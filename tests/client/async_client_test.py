"""The client for asyncio, against the one that blocks."""

import asyncio
import inspect

import pytest
from lockstep_client import AsyncClient, CallError, Client

from tests.support.certificates import write_certificate
from tests.support.chat_model import ENDLESS, GREETING, GREETING_REPLY
from tests.support.client import CALL_TIMEOUT_S
from tests.support.program import Group

MESSAGES = [{"role": "user", "content": GREETING}]


def run(group, scenario, **keywords):
    """The client is made before its loop, as one at the top of a module is."""
    client = AsyncClient(group.address, **{"timeout_s": CALL_TIMEOUT_S, **keywords})

    async def main():
        async with client:
            return await scenario(client)

    return asyncio.run(main())


async def error_code(awaitable):
    with pytest.raises(CallError) as caught:
        await awaitable
    return caught.value.code


def test_it_has_the_same_methods_and_arguments():
    def methods(kind):
        names = [name for name in vars(kind) if name == "__init__" or name[0] != "_"]
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert methods(AsyncClient) == methods(Client)


def test_it_gives_the_same_results(chat_group):
    options = {"n": 2, "seed": 3, "temperature": 50, "max_tokens": 9, "ignore_eos": True}

    async def scenario(client):
        with Client(chat_group.address, timeout_s=CALL_TIMEOUT_S) as blocking:
            stream = client.generate("ab", **options)
            pieces = [piece async for piece in stream]
            choices = await stream.results()
            assert choices == blocking.generate("ab", **options).results()
            assert "".join(each.text for each in pieces if each.index == 1) == choices[1].text
            assert await client.chat_prompt(MESSAGES) == blocking.chat_prompt(MESSAGES)
            assert await client.detokenize(await client.tokenize("é!")) == "é!"
            assert (await client.status()).model == blocking.status().model
            for pair in [("a", "bc"), ([4], [5, 6])]:
                expected = blocking.score(*pair).logprob
                assert (await client.score(*pair)).logprob == pytest.approx(expected)

    run(chat_group, scenario)


def test_many_chats_at_once(chat_group):
    async def scenario(client):
        return await asyncio.gather(*(client.chat(MESSAGES).result() for _ in range(40)))

    replies = {(reply.text, reply.finish_reason) for reply in run(chat_group, scenario)}
    assert replies == {(GREETING_REPLY, "end_of_sequence")}


def test_a_request_runs_before_it_is_read(chat_group):
    async def scenario(client):
        async def await_running():
            while (await client.status()).running_requests != 1:
                await asyncio.sleep(0.01)

        async with client.generate(ENDLESS):
            await asyncio.wait_for(await_running(), CALL_TIMEOUT_S)

    run(chat_group, scenario)


@pytest.mark.parametrize("way", ["stream", "task", "client"])
def test_each_way_of_leaving_ends_the_request(way, chat_group):
    async def scenario(client):
        stream = client.generate(ENDLESS)
        await anext(stream)
        reader = asyncio.create_task(stream.result())
        await asyncio.sleep(0)
        if way == "task":
            reader.cancel()
            with pytest.raises(asyncio.CancelledError):
                await reader
        else:
            stream.close() if way == "stream" else await client.close()
            assert await error_code(reader) == "CANCELLED"
        await asyncio.to_thread(chat_group.client.assert_all_pages_return)

    run(chat_group, scenario)


def test_failures_are_named(chat_group):
    async def scenario(client):
        with pytest.raises(TypeError, match="'max_token'"):
            client.generate("a", max_token=1)
        assert await error_code(client.generate("a", top_p=2).result()) == "INVALID_ARGUMENT"
        unsent = client.chat(MESSAGES)
        unsent.close()
        assert await error_code(unsent.result()) == "CANCELLED"

    async def time_out(client):
        return await error_code(client.generate(ENDLESS).result())

    run(chat_group, scenario)
    assert run(chat_group, time_out, timeout_s=0.2) == "DEADLINE_EXCEEDED"


def test_tls_and_a_key(chat_model, tmp_path):
    async def chat(client):
        return (await client.chat(MESSAGES).result()).text

    async def refusal(client):
        return await error_code(client.status())

    chain, key = write_certificate(tmp_path, "server", alternative_names="IP:127.0.0.1")
    with Group(chat_model, {"LOCKSTEP_API_KEY": "sesame"}, tls_cert=chain, tls_key=key) as group:
        assert run(group, chat, tls=chain, api_key="sesame") == GREETING_REPLY
        assert run(group, refusal, tls=chain, api_key="barley") == "UNAUTHENTICATED"
