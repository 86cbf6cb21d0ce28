"""A workflow's interpreter: a host with given operations, and no file, process, model or secret.

It has a thread and an event loop to itself. Its computing then holds up no request, and all its
tasks can be stopped, even those of a `finally` that never ends.
"""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, cast

from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.exceptions import Denied
from flux.host.host import Host
from flux.host.run import Outcome
from flux.lang import tree
from flux.system.base import System
from flux.values import Object

CLEAN_UP_SECONDS = 5.0


class _NoSystem:
    def __getattr__(self, name: str) -> NoReturn:
        raise Denied("a workflow has no files, processes or network")


async def run_isolated(
    program: tree.Program, operations: Mapping[str, Operation], inputs: Object, stop: Future[None]
) -> Outcome | None:
    """None if it was stopped."""
    thread = ThreadPoolExecutor(1, "workflow")
    future = thread.submit(lambda: asyncio.run(_run(program, operations, inputs, stop)))
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(future)


async def _run(
    program: tree.Program, operations: Mapping[str, Operation], inputs: Object, stop: Future[None]
) -> Outcome | None:
    host = Host("/", system=cast(System, _NoSystem()), caller="workflow", environ={})
    catalogue = host.catalogue.only((), operations)
    options = replace(host.options, catalogue=catalogue, unattended="it runs in Exchange")
    finishing = asyncio.create_task(host.start_flow(program, inputs, options=options).execute())
    either: list[asyncio.Future[Any]] = [finishing, asyncio.wrap_future(stop)]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if finishing.done():
        return finishing.result()
    finishing.cancel()
    await asyncio.wait([finishing], timeout=CLEAN_UP_SECONDS)
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.sleep(0)
    return None
