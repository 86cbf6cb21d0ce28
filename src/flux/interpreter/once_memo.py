"""`once`, `memo`, `debounce` and `peek`: statements that depend on the session's history."""

import asyncio
from collections.abc import Awaitable, Callable

from flux.envelope.cancellation import ReplayEnded, stop_if_cancelled
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import Interrupted, RunError
from flux.interpreter.code import Code, Returned, bound_to
from flux.interpreter.compiler import Compiler, is_dispatch
from flux.interpreter.decisions import decide, decide_after
from flux.interpreter.expressions import arguments, operation_of
from flux.interpreter.memory import TOO_LARGE, SessionMemory
from flux.interpreter.statements import typed
from flux.journal.journal import Journal, Parked
from flux.journal.records import Decided, Finished, Kept
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.values import Json, Object, digest, to_text

_INTERRUPTED = {"refusal": "an effect in this was interrupted earlier, and may have happened"}


def once(compiler: Compiler, node: tree.Once) -> Code:
    label = compiler.compile(node.label)
    name, body = compiler.name("once", node), compiler.block(node.body)
    source = _fingerprint(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        here, text = site.at(name), to_text(await label.run(env, site))
        key = f"once {compiler.run.secrets.redact(text)} {source}"
        return await _remembered(compiler.run, here, key, lambda: body.run(env, here))

    return bound_to(node.into, Code(run))


def memo(compiler: Compiler, node: tree.Memo) -> Code:
    if not is_dispatch(node.call):  # A pure function gives the same again by itself.
        return bound_to(node.name, typed(compiler.compile(node.call), node.type, node.name))
    declaring = compiler.declaring(node.effects)
    operation, given = operation_of(declaring, node.call), arguments(declaring, node.call)
    name, dispatch = compiler.name("memo", node), compiler.run.dispatcher.dispatch
    journal = compiler.run.journal

    async def run(env: Env, site: CallSite) -> Json:
        here, values = site.at(name), await given.run(env, site)
        # What a container gives depends on the program too.
        source = site.program.source if operation.container and site.program else None
        key = f"memo {operation.name} {digest([values, source])[:32]}"
        call = here.at(operation.name)
        if journal.find(Kept, here.step) is None and journal.find(Finished, call.step):
            return await dispatch(call, operation, values)
        if not (journal.find(Decided, here.step) or journal.find(Kept, here.step)):
            try:
                await compiler.run.gate.authorize(call, operation, values)
            except RunError:  # A call that would be refused gets no old result either.
                return await dispatch(call, operation, values)
        return await _remembered(compiler.run, here, key, lambda: dispatch(call, operation, values))

    return bound_to(node.name, typed(Code(run), node.type, node.name))


def debounce(compiler: Compiler, node: tree.Debounce) -> Code:
    label, journal = compiler.compile(node.name), compiler.run.journal
    name, body = compiler.name("debounce", node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        here, text = site.at(name), to_text(await label.run(env, site))
        key = f"debounce {compiler.run.secrets.redact(text)}"
        arrival = journal.find(Kept, here.step)
        if arrival is None:
            stop_if_cancelled(journal, here)
            journal.append(arrival := Kept(here.step, key, _memory(journal).arrivals[key] + 1))
        is_last = await decide_after(
            journal, here, node.wait, lambda: _memory(journal).arrivals[key] <= arrival.value
        )
        return await body.run(env, here) if is_last else None

    return Code(run)


def peek(compiler: Compiler, node: tree.Peek) -> Code:
    name, journal = compiler.name("peek", node), compiler.run.journal

    def earlier() -> Object | None:
        value = _memory(journal).symbols.get(node.name)
        return None if value is TOO_LARGE else {"value": value}

    async def run(env: Env, site: CallSite) -> Json:
        if node.name in env:
            return env[node.name]
        found = decide(journal, site.at(name), earlier)
        if found is None:
            raise RunError(f"{node.name} was too large to keep from its run: peek keeps 1 MiB")
        return found["value"]

    return Code(run)


async def _remembered(
    run: RunServices, site: CallSite, key: str, compute: Callable[[], Awaitable[Json]]
) -> Json:
    """The result that the session has for the key. Only one step at a time computes it."""
    journal = run.journal
    if journal.find(Kept, site.step) is None:
        decided = journal.find(Decided, site.step)
        if known := decided.value if decided else await _known(journal, site, key):
            return _reuse(decide(journal, site, lambda: known))
        journal.append(Kept(site.step, key, {"claim": True}))

    def record_end(value: Json) -> None:
        if journal.find(Kept, f"{site.step}:end") is None:
            journal.append(Kept(f"{site.step}:end", key, run.secrets.redact(value)))

    stopped = journal.view(SessionMemory).running[key] = asyncio.Event()
    try:
        result = await compute()
    except Returned as returned:
        record_end({"result": returned.value, "returned": True})
        raise
    except (RunError, ReplayEnded) as error:
        if isinstance(error, RunError):
            error.passed(f"{site.step}:end")
        record_end(_INTERRUPTED if journal.was_interrupted(site.step) else {"claim": False})
        raise
    else:
        record_end({"result": result, "returned": False})
        return result
    finally:
        stopped.set()


def _reuse(known: Object) -> Json:
    if "refusal" in known:
        raise Interrupted(known["refusal"])
    if known["returned"]:
        raise Returned(known["result"])
    return known["result"]


async def _known(journal: Journal, site: CallSite, key: str) -> Object | None:
    """The key's result or refusal, if any, once the step that holds it has stopped."""
    while True:
        stop_if_cancelled(journal, site)
        memory = _memory(journal)
        if key in memory.results or key not in memory.holders:
            return memory.results.get(key)
        if (run := memory.holders[key]) != journal.run:
            return {"refusal": f"run {run} of this session began this and has not ended; resume it"}
        if key not in memory.running or memory.running[key].is_set():
            raise Parked  # The holder is parked or was cancelled, so this arm comes back later.
        await memory.running[key].wait()


def _memory(journal: Journal) -> SessionMemory:
    return journal.view(SessionMemory).refreshed()


def _fingerprint(part: object) -> str:
    """Moving a block, or adding a comment to it, does not make it another one."""
    return digest([(kind.__name__, value) for kind, value in tree.outline(part, _as_stored)])[:16]


def _as_stored(part: object) -> object:
    """A part of the tree as 0.1.0 had it, since a fingerprint is in the keys that it stored."""
    if isinstance(part, tree.FormulaAccess):
        return tree.Access(part.target, part.key, True, at=part.at)
    return part
