"""A host that has run a session for long sends what one that has just opened it would."""

import asyncio
import shutil
from contextlib import closing
from copy import deepcopy

from flux import Flux
from flux.journal.stores.sqlite import SQLiteStore
from flux.models.base import CALL_NUMBER, ModelResponse


class Meddler:
    """Keeps each request as it came, and then spoils it."""

    def __init__(self):
        self.seen = []

    async def complete(self, request):
        self.seen.append((deepcopy(request.messages), request.extra[CALL_NUMBER]))
        for message in request.messages:
            message.content = "spoilt"
        return ModelResponse(content=f"Reply {request.extra[CALL_NUMBER]}")


async def talk(host, turns, session=None):
    for number in range(turns):
        session = (await host.run_turn(f"Question {number}", session=session)).session
    return session


def test_a_long_session_is_the_same_to_a_new_host_and_to_the_one_that_ran_it(tmp_path):
    async def scenario():
        old, new, store = Meddler(), Meddler(), tmp_path / "store"
        async with Flux(tmp_path, store=store, model=old) as host:
            session = await talk(host, 20)
            async with Flux(tmp_path, store=store, model=Meddler()) as another:
                await talk(another, 3, session)
            copy = shutil.copytree(store, tmp_path / "copy")
            await talk(host, 1, session)
        async with Flux(tmp_path, store=copy, model=new) as host:
            await talk(host, 1, session)
        return old.seen[-1], new.seen[-1]

    (messages, calls), fresh = asyncio.run(scenario())
    assert (messages, calls) == fresh and calls == 23
    assert [each.content for each in messages[1::2]] == [f"Reply {n}" for n in range(23)]


def test_a_run_that_ends_long_after_later_ones_still_counts(tmp_path):
    parked = 'flow f\n  confirm "Go on?"\n    ai.reason(ask: "Why?")\n'

    async def scenario():
        model = Meddler()
        async with Flux(tmp_path, store=tmp_path / "store", model=model) as host:
            session = await talk(host, 10)
            assert (await host.run_flow(parked, session=session)).pending
            await talk(host, 10, session)
            assert (await host.resume(session, approve=True)).status == "done"
            await talk(host, 1, session)
        return [calls for _, calls in model.seen]

    assert asyncio.run(scenario()) == list(range(22))


def test_a_turn_reads_a_few_earlier_runs_and_a_new_host_reads_each_once(tmp_path):
    class Counting(SQLiteStore):
        def records(self, session, run, skip=0):
            read.append(run)
            return super().records(session, run, skip)

    async def read_by_the_last(turns, session=None):
        with closing(Counting(tmp_path / "store")) as store:
            async with Flux(tmp_path, store=store, model=Meddler()) as host:
                session = await talk(host, turns - 1, session)
                read.clear()
                return await talk(host, 1, session)

    read = []
    session = asyncio.run(read_by_the_last(41))
    assert min(read) > 30
    asyncio.run(read_by_the_last(1, session))
    assert [run for run in read if run < 40] == list(range(1, 40))
