"""A long parked run goes on from where it was, and ends as it would after a whole replay."""

import asyncio

import pytest

from flux.host.answers import Value
from flux.host.cancel import cancel
from flux.host.host import Host
from flux.journal import warm_journals
from flux.journal.journal import Journal
from flux.journal.records import Finished
from flux.journal.stores.memory import MemoryStore

FLOWS = {
    "nested": """\
flow f
  total = 0
  each row in [1, 2, 3] -> rows
    repeat 2, until: total > 1000 -> cells
      total = total + row
      await n: Number = "next"
      observe(kind: "n", data: total)
      total = total * n
  return [total, rows]
""",
    "timed": """\
flow f
  total = 0
  loop for 1h, every: 1ms, until: total > 20
    total = total + 1
    await n: Number = "next"
    total = total * n
  return total
""",
    "side by side": """\
flow f
  each row in [1, 2], parallel: 2 -> rows
    total = row
    repeat 3
      await n: Number = "next"
      total = total * n
  return rows
""",
    "registering": """\
flow f
  each round in [1, 2, 3] -> rounds
    await n: Number = "next"
    when round == 1
      op.register(source: "op two() -> Number\\n  return 2\\n", scope: "turn")
    try
      op.register(source: "op four{round}() -> Number\\n  return two() * 2\\n", scope: "turn")
      seen = "known"
    catch error
      seen = "unknown"
    seen
  return rounds
""",
}
COUNTING = 'flow f\n  repeat 500\n    await n = "next"\n    observe(kind: "n", data: n)\n'


@pytest.fixture(autouse=True)
def every_run_is_long(monkeypatch):
    monkeypatch.setattr(warm_journals, "FEWEST_RECORDS", 0)


async def begin(host, source):
    await host.prepare()
    return await host.start_flow(host.load(source, "f.flux"), {}).execute()


async def answer(host, outcome):
    (info,) = host.store.recent(outcome.session)
    return await host.resume(info, Value(2), step=outcome.pending[0]["step"]).execute()


@pytest.mark.parametrize("name", FLOWS)
def test_it_ends_alike_warm_cold_and_between_two_hosts(tmp_path, name):
    async def play(hosts, *, is_cold=False):
        outcome, count = await begin(hosts[0], FLOWS[name]), 0
        while outcome.pending:
            host = hosts[(count := count + 1) % len(hosts)]
            await host.prepare()
            if is_cold:
                host.warm_journals.forget(outcome.session)
            outcome = await answer(host, outcome)
        records = hosts[0].store.records(outcome.session, 1)
        steps = [(each.step, each.input) for each in records if isinstance(each, Finished)]
        return outcome.status, outcome.result, count, steps

    store = MemoryStore()
    one, two = (Host(tmp_path, store=store, assume_yes=True) for _ in range(2))
    cold = asyncio.run(play([one], is_cold=True))
    assert cold[0] == "done"
    assert asyncio.run(play([one])) == asyncio.run(play([one, two])) == cold


def test_an_answer_looks_up_no_more_steps_late_than_early(tmp_path, monkeypatch):
    found, find = [], Journal.find
    monkeypatch.setattr(Journal, "find", lambda *given: found.append(1) or find(*given))

    async def play():
        host, counts = Host(tmp_path), []
        outcome = await begin(host, COUNTING)
        for _ in range(20):
            found.clear()
            outcome = await answer(host, outcome)
            counts.append(len(found))
        assert (await cancel(host, outcome.session, 1)).status == "cancelled"
        return counts

    assert len(set(asyncio.run(play()))) == 1


def test_the_cache_gives_up_the_oldest_run_when_it_is_full(tmp_path, monkeypatch):
    async def play():
        host = Host(tmp_path)
        first = await begin(host, COUNTING)
        _, size = host.warm_journals.take(first.session, 1).measured
        monkeypatch.setattr(warm_journals, "MOST_BYTES", size * 2.5)
        parked = [await begin(host, COUNTING) for _ in range(3)]
        return [bool(host.warm_journals.take(each.session, 1)) for each in parked]

    assert asyncio.run(play()) == [False, True, True]
