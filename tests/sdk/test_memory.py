import asyncio
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from flux.exceptions import ConfigurationError, UserError
from flux.memory import ConversationMemory, Memory, MemoryEntry, VectorMemory
from flux.sessions import InMemorySession

run = asyncio.run
VECTORS = {"east": [2, 0], "north": [0, 5], "near east": [4, 3], "nowhere": [0, 0]}


async def look_up(text):
    return VECTORS[text]


def holding(memory, *texts):
    assert isinstance(memory, Memory)
    for text in texts:
        run(memory.store(text, {"size": len(text)}))
    return memory


def test_a_conversation_is_searched_by_caseless_substring_newest_first():
    session = InMemorySession()
    run(session.add_messages([{"role": "assistant", "content": None}]))
    memory = holding(ConversationMemory(session), "Die Straße", "other", "STRASSE 2")
    assert [entry.content for entry in run(memory.search("strasse"))] == ["STRASSE 2", "Die Straße"]
    assert run(memory.search("strasse", 1)) == [MemoryEntry("STRASSE 2", {"size": 9}, 1.0)]
    run(memory.clear())
    assert run(session.get_messages()) == []


def test_a_whole_message_recalls_the_fact_that_shares_its_words():
    facts = ["Allergic to peanuts.", "The deploy window is on Friday.", "The cat is called Miso."]
    memory = holding(VectorMemory(), *facts)
    message = "Hello! I'm cooking for the family tonight. Is a peanut sauce safe, with my allergy?"
    (best,) = run(memory.search(message))
    assert (best.content, best.metadata) == (facts[0], {"size": 20})
    assert run(memory.search(facts[1].upper()))[0].content == facts[1]
    run(memory.clear())
    assert run(memory.search(message)) == []


def test_with_no_embedder_a_query_is_only_words_and_the_log_says_so_once(caplog):
    memory = holding(VectorMemory(), "This is the card.", "東京の天気", "half \ud83d\0 emoji")
    for query in ("zzz qqq", "What is the time?", '" OR * NEAR(', "", "\ud83d"):
        assert run(memory.search(query)) == []
    assert [len(run(memory.search(query))) for query in ('text: "cards', "天気", "half")] == [1] * 3
    assert caplog.text.count("matches words and not meaning") == 1


def test_another_process_adds_to_a_file_that_is_open(tmp_path):
    file = tmp_path / "new" / "memory.db"
    memory = holding(VectorMemory(file, embed=VECTORS.get), "east")
    assert len(run(memory.search("east"))) == 1
    program = f"""
import asyncio, sys
from flux.memory import VectorMemory
asyncio.run(VectorMemory(sys.argv[1], embed={VECTORS}.get).store("near east", dict(by="other")))
"""
    subprocess.run([sys.executable, "-c", program, file], check=True)
    assert [each.metadata for each in run(memory.search("east"))] == [{"size": 4}, {"by": "other"}]
    assert file.stat().st_mode & 0o777 == 0o600

    other = VectorMemory(file, embed=look_up)
    run(other.clear())
    holding(other, "north")
    assert run(memory.search("east")) == []
    assert len(run(memory.search("north"))) == 1


def test_writers_at_once_lose_nothing_and_store_nothing_twice(tmp_path):
    def write(number):
        holding(VectorMemory(tmp_path / "m.db", embed=lambda text: [1]), "faq", str(number))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(8)))
    found = run(VectorMemory(tmp_path / "m.db", embed=lambda text: [1]).search("any", 99))
    assert sorted(each.content for each in found) == [*"01234567", "faq"]


@pytest.mark.parametrize(
    "before", [None, lambda text: VECTORS[text][::-1], lambda text: [*VECTORS[text], 0]]
)
def test_a_change_of_embedder_is_refused_until_the_memory_is_reindexed(tmp_path, before):
    old = holding(VectorMemory(tmp_path / "m.db", embed=before), "east")
    run(old.for_user("ada").store("north"))
    new = VectorMemory(tmp_path / "m.db", embed=lambda text: VECTORS[text])
    for use in (new.search, new.store):
        with pytest.raises(ConfigurationError, match=r"m\.db was stored with .*reindex"):
            run(use("east"))
    run(new.reindex())
    assert run(new.for_user("ada").search("north")) == [MemoryEntry("north", {}, 1.0)]
    with pytest.raises(ConfigurationError, match="reindex"):
        run(old.store("north"))


def test_a_list_with_a_bad_entry_stores_nothing(tmp_path):
    memory = VectorMemory(tmp_path / "m.db")
    with pytest.raises(UserError, match="metadata cannot be stored"):
        run(memory.store_many(["tea", MemoryEntry("rice", {"at": object()})]))
    assert run(memory.search("tea")) == []


@pytest.mark.parametrize("has_numpy", [True, False])
def test_only_what_is_near_is_found_and_the_newer_first(monkeypatch, has_numpy):
    if not has_numpy:
        monkeypatch.setitem(sys.modules, "numpy", None)
    memory = holding(VectorMemory(embed=lambda text: VECTORS[text.lower()]), *VECTORS, "EAST")
    assert [each.content for each in run(memory.search("east"))] == ["EAST", "east", "near east"]
    assert [each.content for each in run(memory.search("east", 1))] == ["EAST"]


@pytest.mark.parametrize("embed", [VECTORS.get, look_up, lambda text: look_up(text)])
def test_your_embeddings_are_ranked_by_cosine(embed):
    memory = holding(VectorMemory(embed=embed, min_score=-1), *VECTORS)
    found = [(entry.content, round(entry.score, 6)) for entry in run(memory.search("east"))]
    assert found == [("east", 1), ("near east", 0.8), ("nowhere", 0), ("north", 0)]


@pytest.mark.parametrize(
    ("vector", "problem"),
    [
        ([1], "length 1"),
        ([[1, 2]], "flat"),
        (None, "flat"),
        ([], "empty"),
        ([math.nan, 1], "finite"),
    ],
)
def test_a_bad_vector_is_refused(vector, problem):
    memory = holding(VectorMemory(embed=lambda text: VECTORS.get(text, vector)), "east")
    with pytest.raises(UserError, match=problem):
        run(memory.store("bad"))
