"""Fetch a SmolLM2 model by its id and write it as GGUF: `convert.py MODEL_ID FILE`.

llama.cpp's own converter needs PyTorch. This one knows a single family of models, and does not.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (importing it teaches NumPy the weights' type, bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def fetch_json(model: str, name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(model, name)).read_bytes())


def describe_shape(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    fields = {
        "num_hidden_layers": out.add_block_count,
        "hidden_size": out.add_embedding_length,
        "intermediate_size": out.add_feed_forward_length,
        "num_attention_heads": out.add_head_count,
        "num_key_value_heads": out.add_head_count_kv,
        "max_position_embeddings": out.add_context_length,
        "rms_norm_eps": out.add_layer_norm_rms_eps,
        "rope_theta": out.add_rope_freq_base,
        "bos_token_id": out.add_bos_token_id,
        "eos_token_id": out.add_eos_token_id,
    }
    for name, add in fields.items():
        add(config[name])


def describe_tokens(out: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    bpe = tokenizer["model"]
    tokens = {number: text for text, number in bpe["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_add_bos_token(False)
    out.add_token_list([tokens[number] for number in range(len(tokens))])
    out.add_token_types(kinds)
    out.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in bpe["merges"]]
    )


def paired_rows(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates a head's row with the one half a head on; llama.cpp, with the next."""
    halves = np.arange(len(matrix)).reshape(-1, 2, head_size // 2)
    return matrix[halves.transpose(0, 2, 1).ravel()]


def add_weights(out: gguf.GGUFWriter, config: dict[str, Any], file: str) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, stored in load_file(file).items():
        weights = stored.astype(np.float32)
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            weights = paired_rows(weights, head_size)
        types = gguf.GGMLQuantizationType
        kind = types.F32 if weights.ndim == 1 else types.Q8_0
        name = names.get_name(source, try_suffixes=[".weight"])
        out.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)


def convert(model: str, file: str) -> None:
    config, out = fetch_json(model, "config.json"), gguf.GGUFWriter(file, arch="llama")
    describe_shape(out, config)
    describe_tokens(out, fetch_json(model, "tokenizer.json"))
    add_weights(out, config, hf_hub_download(model, "model.safetensors"))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
