"""`once`, `memo`, `debounce` and `peek`: statements whose course depends on the session's past."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from flux.envelope.halting import halt_if_cut
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.exceptions import Interrupted, RunError
from flux.interpreter.basics import declaring, typed
from flux.interpreter.code import Code, Returned, bound_to
from flux.interpreter.compiler import Compiler, is_dispatch
from flux.interpreter.decisions import decide, decide_after
from flux.interpreter.expressions import arguments, operation_of
from flux.interpreter.memory import SessionMemory
from flux.journal.journal import Journal, Parked
from flux.journal.records import Decided, Kept
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.values import Json, digest, to_text


def once(compiler: Compiler, node: tree.Once) -> Code:
    label = compiler.compile(node.label)
    name, body = compiler.name("once", node), compiler.block(node.body)
    source = digest(_without_places(msgspec.to_builtins([_kinds(node), node.body])))

    async def run(env: Env, site: Site) -> Json:
        here, text = site.at(name), to_text(await label.run(env, site))
        key = f"once {compiler.run.secrets.redact(text)} {source[:16]}"
        return await _remembered(compiler.run, here, key, lambda: body.run(env, here))

    return bound_to(node.into, Code(run))


def memo(compiler: Compiler, node: tree.Memo) -> Code:
    if not is_dispatch(node.call):  # A pure function gives the same again by itself.
        return bound_to(node.name, typed(compiler.compile(node.call), node.type, node.name))
    with declaring(compiler, node.effects):
        operation, given = operation_of(compiler, node.call), arguments(compiler, node.call)
    name, dispatch = compiler.name("memo", node), compiler.run.dispatcher.dispatch

    async def run(env: Env, site: Site) -> Json:
        here, values = site.at(name), await given.run(env, site)
        key = f"memo {operation.name} {digest(values)[:32]}"
        call = here.at(operation.name)
        return await _remembered(compiler.run, here, key, lambda: dispatch(call, operation, values))

    return bound_to(node.name, typed(Code(run), node.type, node.name))


def debounce(compiler: Compiler, node: tree.Debounce) -> Code:
    label, journal = compiler.compile(node.name), compiler.run.journal
    name, body = compiler.name("debounce", node), compiler.block(node.body)

    async def run(env: Env, site: Site) -> Json:
        here, text = site.at(name), to_text(await label.run(env, site))
        key = f"debounce {compiler.run.secrets.redact(text)}"
        arrival = journal.find(Kept, here.step)
        if arrival is None:
            halt_if_cut(journal, here)
            journal.append(arrival := Kept(here.step, key, _memory(journal).arrivals[key] + 1))
        is_last = await decide_after(
            journal, here, node.wait, lambda: _memory(journal).arrivals[key] <= arrival.value
        )
        return await body.run(env, here) if is_last else None

    return Code(run)


def peek(compiler: Compiler, node: tree.Peek) -> Code:
    name, journal = compiler.name("peek", node), compiler.run.journal

    async def run(env: Env, site: Site) -> Json:
        if node.name in env:
            return env[node.name]
        return decide(journal, site.at(name), lambda: _memory(journal).symbols.get(node.name))

    return Code(run)


async def _remembered(run: Run, site: Site, key: str, work: Callable[[], Awaitable[Json]]) -> Json:
    """The result that the session has for the key. Only one step at a time works it out."""
    journal = run.journal
    if journal.find(Kept, site.step) is None:
        if journal.find(Decided, site.step) or await _is_known(journal, site, key):
            known = decide(journal, site, lambda: _memory(journal).results[key])
            if known["returned"]:
                raise Returned(known["result"])
            return known["result"]
        journal.append(Kept(site.step, key, {"claim": True}))

    def leave(value: Json) -> None:
        if journal.find(Kept, f"{site.step}:end") is None:
            journal.append(Kept(f"{site.step}:end", key, run.secrets.redact(value)))

    working = journal.view(SessionMemory).working
    stopped = working[key] = asyncio.Event()
    try:
        result = await work()
    except Returned as returned:
        leave({"result": returned.value, "returned": True})
        raise
    except (RunError, asyncio.CancelledError) as error:
        if isinstance(error, RunError) or site.is_cut:
            leave({"claim": False})
        raise
    else:
        leave({"result": result, "returned": False})
        return result
    finally:
        stopped.set()


async def _is_known(journal: Journal, site: Site, key: str) -> bool:
    """Whether the key has a result, once whoever was working on it has stopped."""
    while True:
        halt_if_cut(journal, site)
        memory = _memory(journal)
        if key in memory.results or key not in memory.holders:
            return key in memory.results
        if (run := memory.holders[key].run) != journal.run:
            raise Interrupted(
                f"run {run} of this session has begun this and not finished; resume it"
            )
        if key not in memory.working or memory.working[key].is_set():
            raise Parked  # The holder is parked, and this arm with it.
        await memory.working[key].wait()


def _memory(journal: Journal) -> SessionMemory:
    return journal.view(SessionMemory).refreshed()


def _kinds(node: tree.Node) -> Json:
    return [type(node).__name__, *map(_kinds, tree.children(node))]


def _without_places(value: Json) -> Json:
    """Moving a block, or adding a comment to it, does not make it another one."""
    if isinstance(value, dict):
        return {key: _without_places(item) for key, item in value.items() if key != "at"}
    return [_without_places(item) for item in value] if isinstance(value, list | tuple) else value
