import pytest

from tests.support.chat_model import write_chat_model
from tests.support.program import Group


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("chat_model"))


@pytest.fixture(scope="module")
def chat_group(chat_model):
    with Group(chat_model, kv_tokens=1 << 17) as shared:
        yield shared
        shared.client.assert_all_pages_return()
