"""Fixtures that several folders use."""

import pytest

from tests.support.checkpoint import write_checkpoint
from tests.support.cluster import sampled_ids
from tests.support.hub import Hub


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model", numbered=False))


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    """Takes a minute or more to fill its context, and its prompts take linear time."""
    return write_checkpoint(
        tmp_path_factory.mktemp("long_model"),
        architectures=["MistralForCausalLM"],
        model_type="mistral",
        sliding_window=8,
        max_position_embeddings=1 << 18,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        vocab_size=20000,
    )


@pytest.fixture(scope="session")
def ids_of_one_rank(model):
    return sampled_ids("--model", model, "--device", "cpu")


@pytest.fixture
def hub(tmp_path):
    mock = Hub(tmp_path)
    yield mock
    mock.close()
