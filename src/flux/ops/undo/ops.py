"""The `undo_run` operation: restores the files that an earlier run changed, as one batch.

The operations that write saved bytes are in no catalogue: only this container can call them. Their
inputs say where the bytes are kept, so no record of theirs holds a secret.
"""

import msgspec
from msgspec.structs import replace

from flux.changes import Kind, Rewrite, kind_of_hash
from flux.envelope.batch import Proposal
from flux.envelope.operation import Call, FileEffect, Operation, optional, parameters, typed
from flux.envelope.recording import record_interrupted
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.envelope.undo_snapshots import recall
from flux.exceptions import Denied, RunError
from flux.journal.cancel import cancel_unfinished
from flux.journal.journal import Journal
from flux.journal.records import Changed, Decided, Frozen, Started, ends_run
from flux.journal.views.command_changes import open_snapshots
from flux.ops.files.read import PATH
from flux.ops.files.write import writer
from flux.ops.undo.chains import RESTORE_PATH
from flux.ops.undo.plan import BEHIND_A_LINK, Plan, Planner, Reversal
from flux.system.base import Restore, Truncate, Write
from flux.values import Object, count, to_json

_RUN = typed("integer", "The run whose changes are undone.", minimum=1)
_VERBS = {"restore": "restored", "truncate": "restored", "delete": "removed"}


async def _undo(call: Call) -> str:
    run, first = call.run, call.arguments["run"]
    numbers = range(first, (call.arguments.get("last") or first) + 1)
    if run.journal.opened.mode != "undo":
        raise Denied("only `flux undo` can undo a run")
    site = call.site.with_operations({**run.catalogue, **_REVERSALS})
    if "last" in call.arguments:
        _check_no_conflict(await _plan(run, site.at("plan"), numbers))
    plan, done, refused = await _undo_once(run, site, numbers)
    # By now a link has made way for its folder, and a locked folder has its mode back.
    if done and any(map(_may_clear, refused.values())):
        again, more, refused = await _undo_once(run, site.at("again"), numbers)
        plan, done = replace(again, unchanged=plan.unchanged), done + more
    text = _report(numbers, plan, done, refused)
    if refused:
        raise Denied(text)
    return text


def _may_clear(why: str) -> bool:
    """Whether restoring the other files may remove this reason to leave one alone."""
    return why == BEHIND_A_LINK or "permission" in why.lower()


def _check_no_conflict(plan: Plan) -> None:
    if not all(map(_may_clear, plan.refused.values())):
        lines = [f"{path}: {why}" for path, why in plan.refused.items()]
        raise Denied(_printable(["no file was restored, since these cannot be:", *lines]))


async def _undo_once(
    run: RunServices, site: CallSite, numbers: range
) -> tuple[Plan, list[Reversal], dict[str, str]]:
    """The plan, the reversals that were done, and why each other file was left alone."""
    plan = await _plan(run, site.at("plan"), numbers)
    reports = await _execute(run, site, plan, numbers) if plan.reversals else []
    done, refused = [], dict(plan.refused)
    for reversal, report in zip(plan.reversals, reports, strict=True):
        if report["status"] == "done":
            done.append(reversal)
        else:
            refused |= dict.fromkeys(reversal.found, str(report["error"]))
    return plan, done, refused


async def _plan(run: RunServices, site: CallSite, numbers: range) -> Plan:
    """Recorded, since it depends on the files as they were found."""
    decided = run.journal.find(Decided, site.step)
    if decided is None:
        for number in numbers:
            await _record_interrupted(run, number)
        plan = await Planner(run, site, numbers).plan()
        decided = Decided(site.step, run.secrets.redact(msgspec.to_builtins(plan)))
        run.journal.append(decided)
    return msgspec.convert(decided.value, Plan)


async def _record_interrupted(run: RunServices, number: int) -> None:
    """Complete the record of a run that a crash cut short in a command."""
    store, records = run.journal.store, run.journal.records_of(number)
    if open_snapshots(records) and not ends_run(records[-1]):
        lease = store.claim(run.journal.session, number)
        try:
            await record_interrupted(run, Journal(store, lease, lambda record: None))
        finally:
            lease.release()


async def _execute(run: RunServices, site: CallSite, plan: Plan, numbers: range) -> list[Object]:
    proposals = [Proposal(reversal.op, reversal.input) for reversal in plan.reversals]
    batch = await run.batches.freeze(site.at("batch"), proposals)
    _check_found(run.journal, batch["id"], plan)
    receipt = await run.batches.approve(site.at("approve_batch"), batch)
    if receipt["approved"] and not run.journal.starts:
        why = "it was undone, and cannot go on from the restored files"
        journal = run.journal
        for number in numbers:
            cancel_unfinished(journal.store, journal.session, number, journal.opened.caller, why)
    report = await run.batches.execute(site.at("execute_batch"), batch, receipt)
    return list(report["actions"])


def _check_found(journal: Journal, step: str, plan: Plan) -> None:
    """The batch must be bound to the very files whose chains were checked."""
    frozen = journal.find(Frozen, step)
    assert frozen is not None
    for reversal, action in zip(plan.reversals, frozen.actions, strict=True):
        for change in action.changes:
            found = (
                isinstance(change, Rewrite)
                and (change.path, change.before) in reversal.found.items()
            )
            if not found:
                raise Denied(f"'{change.path}' changed as the undo was prepared; run it again")


def _report(numbers: range, plan: Plan, done: list[Reversal], refused: dict[str, str]) -> str:
    name = f"run {numbers[0]}" + f" ({plan.prompt})" * bool(plan.prompt)
    name += " and what followed" * (len(numbers) > 1)
    if refused:
        heading = f"{name} is not fully undone: {count(len(refused), 'file')} left alone"
    else:
        heading = f"Undid {name}." if done else f"Nothing to undo in {name}."
    lines = [
        *_first([*map(_describe, done)], plan.most_listed),
        *_first([f"{path} is already as it was" for path in plan.unchanged], plan.most_listed),
        *(f"refused {path}: {why}" for path, why in refused.items()),
        *(f"cannot be undone: {effect}" for effect in plan.lasting),
    ]
    return _printable([heading, *lines])


def _printable(lines: list[str]) -> str:
    """A file's name may hold anything, and the report is printed as it is."""
    return "\n  ".join(line if line.isprintable() else ascii(line) for line in lines)


def _first(lines: list[str], most: int | None) -> list[str]:
    more = len(lines[most:]) if most else 0
    return [*lines[:most], f"and {more:,} more"] if more > 0 else lines


def _describe(reversal: Reversal) -> str:
    given = reversal.input
    if reversal.op == "move":
        return f"moved {given['from']} back to {given['to']}"
    if reversal.op == RESTORE_PATH:
        return _path_restored(given)
    return f"{_VERBS[reversal.op]} {given['path']}"


def _path_restored(given: Object) -> str:
    return f"{'restored' if 'record' in given else 'removed'} {given['path']}"


def _saved_file(call: Call) -> Write:
    return Write(call.path(), _saved_content(call)[1], call.arguments.get("mode"))


def _saved_path(call: Call) -> Restore:
    if call.path() != call.arguments["path"]:
        raise RunError(BEHIND_A_LINK)
    if "record" not in call.arguments:
        return Restore(call.path(), None)
    return Restore(call.path(), *_saved_content(call), call.arguments.get("mode"))


def _saved_content(call: Call) -> tuple[Kind, bytes]:
    given, journal, path = call.arguments, call.run.journal, call.path()
    record = journal.view(Journal.other_runs)[given["run"]][given["record"]]
    assert isinstance(record, Started | Changed)
    saved = next((each for each in record.saved if each.path == path), None)
    change = next((each for each in record.changes if each.path == path), None)
    if saved is None or not isinstance(change, Rewrite):
        raise RunError(f"no copy of {to_json(path)} was kept")
    content = recall(saved, change.before, call.run.secrets, journal.store)
    return kind_of_hash(change.before), content[: given.get("length")]


def _reversal(name: str, description: str, effect: FileEffect, **schemas: Object) -> Operation:
    schema = parameters(path=PATH, **schemas)
    return writer(name=name, description=description, schema=schema, perform=effect, group=None)


_RESTORE = _reversal(
    "restore",
    "Write a file back from the copy in a start record.",
    FileEffect(_saved_file, lambda given: f"restored {given['path']}", follow=False),
    run=_RUN,
    record=typed("integer", "The record's place in that run."),
    length=optional("integer", "How many of the bytes, if not all."),
    mode=optional("integer", "The file's mode."),
)
_RESTORE_PATH = _reversal(
    RESTORE_PATH,
    "Put back the file, link or folder that a record kept. With no record, remove what is there.",
    FileEffect(_saved_path, _path_restored, follow=False),
    run=optional("integer", "The run whose changes are undone."),
    record=optional("integer", "The record's place in that run."),
    length=optional("integer", "How many of the bytes, if not all."),
    mode=optional("integer", "Its mode."),
)
_TRUNCATE = _reversal(
    "truncate",
    "Cut off what was appended to a file.",
    FileEffect(
        lambda call: Truncate(call.path(), call.arguments["length"]),
        lambda given: f"cut {given['path']} to {count(given['length'], 'byte')}",
        follow=False,
    ),
    length=typed("integer", "How many bytes stay."),
)
_REVERSALS = {operation.name: operation for operation in (_RESTORE, _RESTORE_PATH, _TRUNCATE)}

OPERATIONS = (
    Operation(
        name="undo_run",
        description="Restore the files that a run changed. Only `flux undo` can call it.",
        schema=parameters(run=_RUN, last=optional("integer", "The last, if there are several.")),
        returns="string",
        effects=frozenset(),
        container=True,
        internal=True,
        perform=_undo,
    ),
)
