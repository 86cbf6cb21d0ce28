"""An embedder that runs a small sentence model in this process, on ONNX Runtime."""

import os
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flux.exceptions import ConfigurationError
from flux.extras import from_extra

__all__ = ["OnnxEmbedder"]

_WINDOW = 254
"""Tokens in one pass, between the two that mark its ends."""
_MOST_WINDOWS = 16
_LIBRARIES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


class OnnxEmbedder:
    """A mean-pooled model of the BERT family, by its name on Hugging Face or from a folder.

    It needs `tokenizer.json` and `onnx/model.onnx`. The first text loads them, and so does `load`.
    """

    def __init__(self, model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2") -> None:
        with from_extra("embeddings", "OnnxEmbedder", "ONNX Runtime and tokenizers"):
            if not all(map(find_spec, _LIBRARIES)):
                raise ImportError
        self.name = os.path.expanduser(model)
        self._is_folder = not isinstance(model, str) or os.path.isdir(self.name)
        self._lock = threading.Lock()
        self._session: Any = None

    def load(self) -> None:
        """Load the model, and first download it if it is not in Hugging Face's cache."""
        # Some builds of ONNX Runtime report their use to its vendor.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        with self._lock:
            if self._session is not None:
                return
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            try:
                self._tokenizer = Tokenizer.from_file(self._file("tokenizer.json")).compile()
                self._session = onnxruntime.InferenceSession(
                    self._file("onnx/model.onnx"), options, ["CPUExecutionProvider"]
                )
            except Exception as error:  # These libraries' errors have no other base in common.
                message = f"cannot load the embedding model {self.name}: {error}"
                raise ConfigurationError(message) from error

    def __call__(self, text: str) -> list[float]:
        """The mean of the text's token vectors. A long text is read a window at a time."""
        import numpy

        self.load()
        first, *tokens, last = self._tokenizer.encode(text, padding=None, truncation=None).ids
        starts = range(0, len(tokens) or 1, _WINDOW)[:_MOST_WINDOWS]
        windows = [self._token_vectors([first, *tokens[at : at + _WINDOW], last]) for at in starts]
        vector: list[float] = numpy.concatenate(windows).mean(axis=0).tolist()
        return vector

    def _token_vectors(self, tokens: list[int]) -> Any:
        import numpy

        ids = numpy.array([tokens], numpy.int64)
        known = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        inputs = {each.name: known[each.name] for each in self._session.get_inputs()}
        return self._session.run(None, inputs)[0][0]

    def _file(self, name: str) -> str:
        if self._is_folder:
            return str(Path(self.name, name).resolve(strict=True))
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(self.name, name)
        return cached if isinstance(cached, str) else hf_hub_download(self.name, name)
