"""The real embedding model, if it has been downloaded. No test downloads it."""

import pytest

from flux import OnnxEmbedder
from flux.exceptions import ConfigurationError
from tests.support.postgres import missing


@pytest.fixture(scope="session")
def embedder():
    try:
        model = OnnxEmbedder()
    except ConfigurationError as error:
        missing(str(error))
    from huggingface_hub import try_to_load_from_cache

    for file in ("tokenizer.json", "onnx/model.onnx"):
        if not isinstance(try_to_load_from_cache(model.name, file), str):
            missing(f"{model.name} is not downloaded; run `make embedder`")
    return model
