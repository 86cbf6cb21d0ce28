"""A new run starts from what its host knows, and that is just what the store would give back."""

from contextlib import closing

import pytest

from flux.host.host import Host
from flux.journal.stores.sqlite import SQLiteStore

pytestmark = pytest.mark.anyio

FLOW = "flow count(items: List<Number>)\n  return len(items)\n"


class CountingStore(SQLiteStore):
    reads = 0

    def records(self, session, run, skip=0):
        self.reads += 1
        return super().records(session, run, skip)


async def test_a_new_run_reads_nothing_back_and_holds_what_was_stored(tmp_path):
    with closing(CountingStore(tmp_path / "home")) as store:
        async with Host(tmp_path, store=store) as host:
            items = [1, 2]
            run = host.start_flow(host.load(FLOW, "count.flux"), {"items": items})
            assert store.reads == 0
            items.append(3)
            outcome = await run.execute()
            assert outcome.result == 2
            assert run.journal.records == store.records(outcome.session, 1)


async def test_a_secret_registered_between_two_runs_is_masked_in_the_seconds_catalogue(tmp_path):
    async with Host(tmp_path) as host:

        async def catalogue():
            run = host.start_flow(host.load(FLOW, "count.flux"), {"items": []})
            return host.store.opened((await run.execute()).session, 1).catalogue

        assert "additionalProperties" in await catalogue()
        host.secrets.register("WORD", "additionalProperties")
        assert "additionalProperties" not in await catalogue()
