"""Records what commands change in the workspace, so that it is shown and undone as any edit is.

A snapshot's id is journaled before a command starts, and what differs from it once the command has
ended, however it ends. Background processes share one snapshot at a time, which is renewed when one
is started or polled, and compared when the run ends or parks.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct

from flux.changes import Rewrite
from flux.envelope.confinement import is_contained
from flux.envelope.operation import Aborted, Call
from flux.envelope.put_back import PutBack, put_back
from flux.envelope.secret_files import register_changed
from flux.envelope.services import RunServices
from flux.envelope.undo_snapshots import saved_copy
from flux.exceptions import Denied, InDoubt, RunError
from flux.journal.journal import Journal
from flux.journal.records import BACKGROUND, Changed, Record, Snapshotted, Started
from flux.journal.saved import Saved
from flux.journal.stores.memory import MemoryStore
from flux.journal.views.command_changes import listed, open_snapshots
from flux.system.base import Difference, Differences, System
from flux.system.commands import Command
from flux.system.path_limits import PathLimits

T = TypeVar("T")


class _Process(Struct, frozen=True):
    """A background process that may still be running."""

    session: str
    limits: PathLimits


class _Background:
    """The snapshot that a run holds for its session's background processes."""

    def __init__(self, journal: Journal) -> None:
        self.snapshot: Snapshotted | None = None
        self.lock = asyncio.Lock()


_PROCESSES: WeakKeyDictionary[System, dict[str, _Process]] = WeakKeyDictionary()


@asynccontextmanager
async def recorded(call: Call, command: Command) -> AsyncIterator[None]:
    """Record what the body's command changes. Raises `Denied` if that broke a rule."""
    run, step, limits = call.run, call.site.step, [_limits_of(command)]
    try:
        snapshot = await _take(run, step, command)
    except asyncio.CancelledError:  # The first snapshot of a large workspace takes a while.
        raise Aborted("its command had not started") from None
    try:
        yield
    except InDoubt:  # It may still be running. A resume or an undo records it.
        raise
    except (Exception, asyncio.CancelledError):
        await _to_its_end(_compare(run, run.journal, snapshot, step, limits))
        raise
    _refuse_if_forbidden(await _to_its_end(_compare(run, run.journal, snapshot, step, limits)))


async def start_recorded(call: Call, command: Command) -> str:
    """Start a background process, and give its id."""
    run = call.run
    async with run.journal.view(_Background).lock:
        await _renew(run, call.site.step, await _take(run, call.site.step, command))
        id = await run.system.start(command)
        process = _Process(run.journal.session, _limits_of(command))
        _PROCESSES.setdefault(run.system, {})[id] = process
    return id


async def record_background(call: Call, id: str, *, has_ended: bool) -> None:
    """Record the changes so far, as a process is polled. Raises `Denied` if they broke a rule."""
    run, step = call.run, call.site.step
    async with run.journal.view(_Background).lock:
        if id not in (processes := _processes_of(run)):
            return
        goes_on = len(processes) > 1 or not has_ended
        outcome = await _renew(run, step, await _take(run, step) if goes_on else None)
        if has_ended:
            del _PROCESSES[run.system][id]
    _refuse_if_forbidden(outcome)


@asynccontextmanager
async def recorded_run(run: RunServices) -> AsyncIterator[None]:
    """Around a whole run: records what a crash cut short, and what background processes do.

    What changes between two runs is nobody's, since it may well be the user's.
    """
    if run.journal.replaying:
        yield
        return
    await record_interrupted(run, run.journal)
    for id in _processes_of(run):
        with suppress(RunError):
            exit = await run.system.poll(id, stop=False)
            if exit is None or exit.code is not None:
                _PROCESSES[run.system].pop(id, None)
    # An undo must not take its own changes, or a watcher's answer to them, for the run's.
    if _processes_of(run) and run.journal.opened.mode != "undo":
        await _renew(run, BACKGROUND, await _take(run, BACKGROUND))
    try:
        yield
    finally:
        if run.journal.view(_Background).snapshot and not run.journal.has_failed:
            await _renew(run, BACKGROUND, None)


async def record_interrupted(run: RunServices, journal: Journal) -> None:
    """Record in that journal the changes of the commands that a crash cut short.

    Nothing is put back, since the user may have made the file after the crash.
    """
    has_any = journal.filtered(_is_snapshot)
    # The latest first, or a background process's snapshot would claim a later command's changes.
    for snapshot in reversed(open_snapshots(journal.records) if has_any else ()):
        await _compare(run, journal, snapshot, snapshot.step, ())


def _is_snapshot(record: object) -> bool:
    return isinstance(record, Snapshotted)


def _processes_of(run: RunServices) -> dict[str, _Process]:
    known = _PROCESSES.get(run.system, {}).items()
    return {id: process for id, process in known if process.session == run.journal.session}


async def _renew(run: RunServices, step: str, next: Snapshotted | None) -> PutBack:
    """The next snapshot is taken first, so that no change falls between the two."""
    background = run.journal.view(_Background)
    last, background.snapshot = background.snapshot, next
    if last is None:
        return PutBack()
    limits = [process.limits for process in _processes_of(run).values()]
    return await _to_its_end(_compare(run, run.journal, last, step, limits))


def _limits_of(command: Command) -> PathLimits:
    return command.sandbox.paths if command.sandbox else PathLimits()


async def _take(run: RunServices, step: str, command: Command | None = None) -> Snapshotted:
    sandbox = command.sandbox if command and not command.git else None
    contained = sandbox is not None and is_contained(sandbox)
    own = _limits_of(command).unwritable if command else ()
    rules = [*own, *(rule for it in _processes_of(run).values() for rule in it.limits.unwritable)]
    id, watched = "", tuple(dict.fromkeys(rule.pattern for rule in rules))
    try:
        if not (sandbox and sandbox.paths.read_only and not _processes_of(run)):
            durable = not isinstance(run.journal.store, MemoryStore)
            id = await run.system.snapshot(durable=durable, watched=watched)
    except RunError as error:
        if own:
            raise Denied(
                f"the command did not run: {own[0].name} cannot hold, as {error}"
            ) from None
        run.journal.append(Changed(step, "", problem=run.secrets.redact(str(error))))
    run.journal.append(snapshot := Snapshotted(step, id, contained))
    return snapshot


async def _compare(
    run: RunServices,
    journal: Journal,
    snapshot: Snapshotted,
    step: str,
    limits: Sequence[PathLimits],
) -> PutBack:
    if not snapshot.id:
        return PutBack()
    try:
        found = await run.system.changes_since(snapshot.id)
        if found.paths:  # A new secret must be known before the file that holds it is recorded.
            await register_changed(run.system, run.gate.policy, run.secrets)
        meanwhile = _records_since(journal, snapshot)
        others, found = _net_changes(meanwhile), _without_put_back(found, meanwhile)
        outcome = await put_back(run.system, found, limits, others)
        changed = _record_of(run, step, snapshot.id, found, outcome, others)
    except RunError as error:
        journal.append(Changed(step, snapshot.id, problem=run.secrets.redact(str(error))))
        rules = [rule.name for each in limits for rule in each.unwritable]
        return PutBack(unchecked=f"{rules[0]} could not be checked: {error}" if rules else "")
    journal.append(changed, sync=bool(changed.changes))
    return outcome


def _records_since(journal: Journal, snapshot: Snapshotted) -> list[Record]:
    records, position = journal.records, len(journal.records) - 1
    while records[position] is not snapshot:
        position -= 1
    return records[position:]


def _without_put_back(found: Differences, records: Sequence[Record]) -> Differences:
    """A path that was put back after the snapshot was taken has not been removed by a command."""
    gone = {path for record in records if isinstance(record, Changed) for path in record.put_back}
    paths = (each for each in found.paths if each.change.after or each.change.path not in gone)
    return Differences(tuple(paths), found.unrecorded)


def _net_changes(records: Sequence[Record]) -> dict[str, Rewrite | None]:
    """What these records did to each path, as one change where that is known."""
    net: dict[str, Rewrite | None] = {}
    for record in records:
        for change in record.changes if isinstance(record, Started | Changed) else ():
            first = net.get(change.path, change)
            if isinstance(first, Rewrite) and isinstance(change, Rewrite):
                net[change.path] = Rewrite(change.path, first.before, change.after)
            else:
                net[change.path] = None
    return net


def _record_of(
    run: RunServices,
    step: str,
    snapshot: str,
    found: Differences,
    outcome: PutBack,
    others: dict[str, Rewrite | None],
) -> Changed:
    redact, unrecorded = run.secrets.redact, dict(found.unrecorded)
    changes, saved, written = [], [], []
    for each in found.paths:
        path = each.change.path
        is_anothers = others.get(path) == each.change and not _changes_mode(each)
        if is_anothers or path in outcome.foreign:
            continue
        if redact(path) != path:
            unrecorded[path] = "its name holds a secret"
            continue
        keeps_modes = each.old_mode != each.new_mode
        if each.change.after:
            written.append(_kept(run, path, each.after, each.new_mode if keeps_modes else None))
        if path not in outcome.reversed:
            changes.append(each.change)
            if each.change.before:
                saved.append(_kept(run, path, each.before, each.old_mode if keeps_modes else None))
    return Changed(
        step,
        snapshot,
        tuple(changes),
        tuple(saved),
        tuple(written),
        {redact(path): why for path, why in unrecorded.items()},
        {redact(path): rule for path, rule in outcome.reversed.items()},
    )


def _changes_mode(difference: Difference) -> bool:
    modes = {difference.old_mode, difference.new_mode}
    return len(modes - {None}) == 2


def _kept(run: RunServices, path: str, content: bytes | None, mode: int | None) -> Saved:
    return Saved(path, mode=mode) if content is None else saved_copy(run, path, content, mode)


def _refuse_if_forbidden(outcome: PutBack) -> None:
    if outcome.unchecked:
        raise Denied(f"the command ran, but {outcome.unchecked}")
    problems = [
        f"{listed([path for path in paths if paths[path] == rule])} ({rule}), which {fate}"
        for paths, fate in ((outcome.reversed, "was put back"), (outcome.left, "is still there"))
        for rule in dict.fromkeys(paths.values())
    ]
    if problems:
        raise Denied(f"the command ran, but may not change {'; nor '.join(problems)}")


async def _to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """A cancellation that arrives meanwhile is raised afterwards."""
    task, cancelled = asyncio.create_task(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result
