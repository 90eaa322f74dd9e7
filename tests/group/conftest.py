import pytest

from tests.support.program import Group
from tests.support.reference import Reference


@pytest.fixture(scope="session")
def reference(model):
    return Reference(model)


@pytest.fixture(scope="module")
def group(model):
    """Two ranks that a file's tests share."""
    with Group(model, tp=2, max_batch=16, kv_tokens=8192, prefill_tokens=64) as shared:
        yield shared
        shared.client.assert_all_pages_return()


@pytest.fixture
def client(group):
    return group.client
