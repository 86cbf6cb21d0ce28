"""A session that is deleted while the waiting requests are listed is only left out."""

import asyncio

import pytest

from flux.host.driver import Driver
from flux.http import Principal
from flux.journal.stores.memory import MemoryStore
from flux.services import waiting
from flux.services.sessions import Sessions


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_the_others_are_still_listed(project, request, kind):
    stores = {"memory": MemoryStore(), "sqlite": project.folder / "store"}
    store = stores.get(kind) or request.getfixturevalue("database")

    async def main():
        async with project.host(store=store) as host:
            await host.prepare()
            program = host.load('flow f\n  await "Go?"\n', "f.flux")
            parked = [(await host.start_flow(program, {}).execute()).session for _ in range(3)]
            found = waiting.visible(Sessions(Driver(host, "serve")), Principal(host.caller, True))
            first = await anext(found)
            host.erase([parked[1]], "ana")
            return [first.info.session, *[it.info.session async for it in found]], parked

    listed, parked = asyncio.run(main())
    assert listed == [parked[0], parked[2]]
