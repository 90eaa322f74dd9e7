"""Both clients reload a group."""

import asyncio

import pytest
from lockstep_client import AsyncClient, CallError, Client

from tests.support.client import CALL_TIMEOUT_S
from tests.support.program import Group
from tests.support.reloads import write_run


def test_a_reload_names_the_checkpoint_that_serves(tmp_path):
    first, second = write_run(tmp_path)

    async def reload_first():
        async with AsyncClient(group.address, timeout_s=CALL_TIMEOUT_S) as client:
            return await client.reload("first")

    with (
        Group(first, reload_root=tmp_path) as group,
        Client(group.address, timeout_s=CALL_TIMEOUT_S) as client,
    ):
        assert client.reload(second).checkpoint == client.status().checkpoint == str(second)
        with pytest.raises(CallError, match="outside --reload-root"):
            client.reload(tmp_path.parent)
        assert asyncio.run(reload_first()).checkpoint == str(first)
        assert client.status().reloads == 2
