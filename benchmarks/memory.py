"""`VectorMemory`: how fast it searches 100,000 entries, and how well it recalls."""

import asyncio
import random
import time
from statistics import median

from benchmarks.measuring import Bench, expect
from benchmarks.memory_sets import OFFICE, SHOP, RecallSet
from benchmarks.report import Row, Target
from flux import OnnxEmbedder, VectorMemory

ENTRIES = 100_000
DIMENSIONS = 384
SEARCHES = 21


def measure_search(bench: Bench) -> list[Row]:
    return asyncio.run(_search(bench))


def measure_recall(bench: Bench) -> list[Row]:
    return [
        row
        for name, cases in (("Shop", SHOP), ("Office", OFFICE))
        for by, embed in (("meaning", OnnxEmbedder()), ("words", None))
        for row in asyncio.run(_recall(f"{name}, by {by}", VectorMemory(embed=embed), cases))
    ]


async def _search(bench: Bench) -> list[Row]:
    import numpy

    # Entries of twelve words, whose frequencies follow Zipf's law from the 100th word on.
    chance, ranks = random.Random(0), range(100, 20_000)
    words = chance.choices([f"w{n}" for n in ranks], [1 / n for n in ranks], k=12 * ENTRIES)
    texts = [" ".join(words[at : at + 12]) for at in range(0, len(words), 12)]
    rows = numpy.random.default_rng(0).standard_normal((ENTRIES, DIMENSIONS), numpy.float32)
    vectors = dict(zip(texts, rows, strict=True))

    async def embed(text: str) -> list[float]:
        return vectors[text].tolist()

    file, queries = bench.scratch / "memory.db", chance.sample(texts, SEARCHES)
    await VectorMemory(file, embed=embed).store_many(texts)
    first, *later = await _times(VectorMemory(file, embed=embed), queries)
    by_words = await _times(VectorMemory(file), queries)
    return [
        Row("Searching 100,000 memories by vector", "ms", median(later), target=Target(100)),
        Row("A process's first search, which reads them", "ms", first),
        Row("Searching them by words", "ms", median(by_words), target=Target(100)),
    ]


async def _times(memory: VectorMemory, queries: list[str]) -> list[float]:
    times = []
    for query in queries:
        since = time.perf_counter()
        found = await memory.search(query)
        times.append((time.perf_counter() - since) * 1000)
        expect("the best entry", found[0].content, query)
    return times


async def _recall(name: str, memory: VectorMemory, cases: RecallSet) -> list[Row]:
    await memory.store_many(cases.paraphrases)
    first = found = 0
    for entry, queries in cases.paraphrases.items():
        for query in queries:
            recalled = [each.content for each in await memory.search(query)]
            first += recalled[:1] == [entry]
            found += entry in recalled
    empty = sum([not await memory.search(query) for query in cases.unrelated])
    asked = f"of {2 * len(cases.paraphrases)}"
    return [
        Row(f"{name}: the right entry is first", asked, first),
        Row(f"{name}: it is recalled", asked, found),
        Row(f"{name}: an unrelated query finds nothing", f"of {len(cases.unrelated)}", empty),
    ]
