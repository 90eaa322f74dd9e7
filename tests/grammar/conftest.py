import pytest

from tests.support.grammars import byte_driver


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return byte_driver(tmp_path_factory.mktemp("tokenizer"))
