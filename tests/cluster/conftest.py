import pytest

from tests.group.conftest import long_model, model  # noqa: F401
from tests.support.cluster import sampled_ids


@pytest.fixture(scope="session")
def ids_of_one_rank(model):  # noqa: F811
    return sampled_ids("--model", model, "--device", "cpu")
