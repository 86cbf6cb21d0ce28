import asyncio
from pathlib import Path

import pytest

from benchmarks.memory_sets import SHOP
from flux import OnnxEmbedder, VectorMemory
from flux.exceptions import ConfigurationError

run = asyncio.run


def test_a_paraphrase_finds_its_entry_and_nonsense_finds_nothing(embedder):
    memory = VectorMemory(embed=embedder)
    run(memory.store_many([*SHOP.paraphrases, "Bob's card is 4111 1111 1111 1111."]))
    first = [
        [each.content for each in run(memory.search(query, 1))] == [entry]
        for entry, queries in SHOP.paraphrases.items()
        for query in queries
    ]
    assert sum(first) >= 18
    assert run(memory.search("zzz qqq")) == []


def test_a_text_is_read_past_the_models_window(embedder):
    start = "word " * 600
    assert embedder(start + "refund") != embedder(start + "parcel")
    assert len(embedder("")) == 384


def test_a_model_loads_from_a_folder(embedder):
    from huggingface_hub import try_to_load_from_cache

    folder = Path(try_to_load_from_cache(embedder.name, "tokenizer.json")).parent
    assert OnnxEmbedder(folder)("tea") == pytest.approx(embedder("tea"), abs=1e-5)


def test_a_folder_with_no_model_names_what_it_lacks(embedder, tmp_path):
    with pytest.raises(ConfigurationError, match=r"cannot load the embedding .*tokenizer\.json"):
        OnnxEmbedder(tmp_path)("tea")
