import pytest

import hknt_library  # noqa: F401


@pytest.fixture(scope="session")
def gpt2_folder():
    from huggingface_hub import snapshot_download

    wanted = [
        "model.safetensors",
        "config.json",
        "tokenizer*.json",
        "vocab.json",
        "merges.txt",
        "generation_config.json",
    ]
    return snapshot_download("openai-community/gpt2", allow_patterns=wanted)
