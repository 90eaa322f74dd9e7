import huggingface_hub
import pytest

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]


@pytest.fixture(scope="session")
def real_model():
    try:
        for name in REAL_FILES:
            huggingface_hub.hf_hub_download(REAL_MODEL, name)
    except OSError as error:
        pytest.skip(f"the hub does not serve {REAL_MODEL}: {error}")
    return REAL_MODEL
