"""Plans an undo, without changing anything.

No action is planned that is sure to fail, since it would skip the rest of the batch, and no file is
removed while it holds what could not be put back where it was moved from.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TypeGuard

from msgspec import Struct

from flux.changes import kind_of_hash
from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.journal.records import (
    DURING,
    Changed,
    Decided,
    Finished,
    Opened,
    Record,
    Snapshotted,
    Started,
)
from flux.journal.views.command_changes import is_of_folder, open_snapshots
from flux.journal.views.queries import undone
from flux.lang.check import load
from flux.lang.effects import HARMLESS
from flux.lang.entries import flows_of
from flux.ops.undo.chains import RESTORE_PATH, Walk, Walker, chains_across
from flux.system.restoring import NOT_EMPTY
from flux.values import Object, excerpt, without_nulls

BEHIND_A_LINK = "a symbolic link stands where its folder was"

_MOST_LISTED = 40
_ORDER = ("restore", "truncate", "move", "delete")


class Reversal(Struct, frozen=True):
    """One call that restores files."""

    op: str
    input: Object
    found: dict[str, str | None]
    """The hash that each of its files had when the plan was made."""


class Plan(Struct, frozen=True):
    """What an undo will do. It is recorded, so its field names are stored format."""

    reversals: list[Reversal]
    unchanged: list[str]
    refused: dict[str, str]
    """The reason for each file that is left alone."""
    lasting: list[str]
    """The effects that cannot be undone, described for the user."""
    prompt: str = ""
    """The start of the turn's prompt, in quotes."""
    most_listed: int | None = None
    """How many files the result names. A replay must give the result that was recorded."""


class Planner:
    def __init__(self, run: RunServices, site: CallSite, numbers: range) -> None:
        self._run, self._site, self._number = run, site, numbers[0]
        self._runs = {number: run.journal.records_of(number) for number in numbers}
        self._records = [record for records in self._runs.values() for record in records]
        self._places = [(n, i) for n, records in self._runs.items() for i in range(len(records))]
        """The run of each of those records, and its position there."""
        self._walks: dict[str, Walk] = {}
        self._refused: dict[str, str] = {}
        self._of_any_kind: set[str] = set()
        """The paths that a command changed, where a link or a folder may be."""
        self._folders_left: list[str] = []

    async def plan(self) -> Plan:
        restored = undone(self._run.journal.other_runs().values()).get(self._number, {})
        if len(self._runs) > 1:  # Any earlier undo is among them, and is traced like the rest.
            restored = {}
        for path, links in chains_across(self._runs.values()).items():
            if any(link.of_any_kind for link in links):
                self._of_any_kind.add(path)
            try:
                copy = await self._run.system.copy(path, any_kind=path in self._of_any_kind)
                walker = Walker(self._run, path, copy)
                self._walks[path] = await walker.walk(links, restored.get(path))
            except RunError as error:
                self._refused[path] = str(error)
        unchanged = [path for path, walk in self._walks.items() if not walk.has_changed]
        changed = {path: walk for path, walk in self._walks.items() if walk.has_changed}
        linked = tuple(f"{p}/" for p, walk in changed.items() if kind_of_hash(walk.now) == "link")
        for path in [path for path in changed if path.startswith(linked)]:
            del changed[path]
            self._refused[path] = BEHIND_A_LINK
        proposed = self._moves_back(changed)
        proposed += [self._reversal(path, walk) for path, walk in changed.items()]
        runnable = await self._runnable(sorted(proposed, key=self._place))
        reversals = self._without_data_loss(runnable)
        if len(reversals) < len(runnable):  # A folder may no longer be emptied.
            reversals = await self._runnable(reversals)
        lasting = [
            it for each in self._runs.values() for it in _irreversible_effects(self._run, each)
        ]
        lasting += self._folders_left
        opened = self._records[0]
        assert isinstance(opened, Opened)
        prompt = excerpt(opened.title, 80) if opened.mode == "turn" else ""
        return Plan(reversals, unchanged, self._refused, lasting, prompt, _MOST_LISTED)

    def _place(self, reversal: Reversal) -> tuple[int, int]:
        """Folders are made first, from the top down, and removed last, once they are empty."""
        if reversal.op != RESTORE_PATH:
            return 1, _ORDER.index(reversal.op)
        path = reversal.input["path"]
        is_folder = kind_of_hash(self._walks[path].then) == "folder"
        return (0, path.count("/")) if is_folder else (2, -path.count("/"))

    def _moves(self) -> list[tuple[str, str]]:
        starts = (record.changes for record in self._records if isinstance(record, Started))
        return [(changes[0].path, changes[1].path) for changes in starts if len(changes) == 2]

    def _moves_back(self, changed: dict[str, Walk]) -> list[Reversal]:
        """Takes out of `changed` the files that were only moved, which need no saved copy."""
        origins: dict[str, str] = {}
        for source, target in self._moves():
            origins[target] = origins.pop(source, source)
        moves = []
        for target, source in origins.items():
            here, there = changed.get(target), changed.get(source)
            if not self._of_any_kind.isdisjoint((source, target)):
                continue
            if here and there and (here.now, here.then) == (there.then, there.now) and not here.was:
                del changed[target], changed[source]
                found = {target: here.now, source: None}
                moves.append(Reversal("move", {"from": target, "to": source}, found))
        return moves

    def _reversal(self, path: str, walk: Walk) -> Reversal:
        was, found = walk.was, {path: walk.now}
        is_any = path in self._of_any_kind
        if was is None:
            return Reversal(RESTORE_PATH if is_any else "delete", {"path": path}, found)
        if was.link is None:
            return Reversal("truncate", {"path": path, "length": was.length}, found)
        number, index = self._places[was.link.index]
        saved = {"path": path, "run": number, "record": index}
        given = without_nulls({"length": was.length, "mode": was.mode})
        return Reversal(RESTORE_PATH if is_any else "restore", saved | given, found)

    async def _runnable(self, reversals: list[Reversal]) -> list[Reversal]:
        """Those that would succeed, each after the ones before it."""
        gate, allowed, calls = self._run.gate, [], []
        for reversal in reversals:
            operation = self._site.operations[reversal.op]
            try:
                call = await gate.authorize(self._site, operation, reversal.input)
                assert operation.files
                operation.files.action(call)
            except RunError as error:
                self._refuse(reversal, str(error))
            else:
                allowed.append(reversal)
                calls.append(call)
        runnable = []
        for reversal, action in zip(allowed, await gate.freeze(calls, shown=False), strict=True):
            if action.refusal:
                self._refuse(reversal, action.refusal.message)
            else:
                runnable.append(reversal)
        return runnable

    def _refuse(self, reversal: Reversal, why: str) -> None:
        if why.endswith(NOT_EMPTY) and "record" not in reversal.input:
            self._folders_left.append(why)
        else:
            self._refused |= dict.fromkeys(reversal.found, why)

    def _possible_moves(self, sources: Container[str]) -> Iterator[tuple[str, str]]:
        """Each move, and each file in which a command may have put one of those that it removed."""
        for record in self._records:
            if isinstance(record, Started) and len(record.changes) == 2:
                yield record.changes[0].path, record.changes[1].path
            elif isinstance(record, Changed):
                kept = {saved.path for saved in record.saved if saved.content is not None}
                for gone in (c for c in record.changes if not c.after and c.path in sources):
                    for made in (c for c in record.changes if c.after and not is_of_folder(c)):
                        if made.after == gone.before or gone.path not in kept:
                            yield gone.path, made.path

    def _without_data_loss(self, reversals: list[Reversal]) -> list[Reversal]:
        """Drop the reversals that would destroy content moved from a file that is left alone."""
        stranded = {path: path for path in self._refused}
        for source, target in self._possible_moves(stranded):
            if source in stranded:
                stranded.setdefault(target, stranded[source])
        kept = []
        for reversal in reversals:
            if origin := next(
                (stranded[path] for path in reversal.found if path in stranded), None
            ):
                why = f"it holds what was moved from '{origin}', which is not restored"
                self._refused |= dict.fromkeys(reversal.found, why)
            else:
                kept.append(reversal)
        return kept


def container_test(
    operations: Mapping[str, Operation], records: Sequence[Record]
) -> Callable[[Started], bool]:
    """Whether a call only holds others. For an operation that is not loaded, the records tell."""
    steps = (record.step for record in records if isinstance(record, Started | Finished))
    parents = {step[:n] for step in steps for n, character in enumerate(step) if character == "/"}
    written_in_flux: set[str] = set()
    for opened in (record for record in records if isinstance(record, Opened)):
        program = load(opened.source, opened.file, None, stored=True)
        written_in_flux.update(flows_of(program, ("op",)), (op.name for op in opened.registered))

    def is_container(call: Started) -> bool:
        if call.op in operations:
            return operations[call.op].container
        return call.op in written_in_flux or call.step in parents

    return is_container


def _has_reached_a_host(record: Record) -> TypeGuard[Decided]:
    match record:
        case Decided(value={"reached": [_, *_]}):
            return True
    return False


def _irreversible_effects(run: RunServices, records: Sequence[Record]) -> list[str]:
    """The effects that were not on files. A container's are those of the calls inside it."""
    is_container = container_test(run.catalogue, records)

    def is_irreversible(started: Started) -> bool:
        operation = run.catalogue.get(started.op)
        return not (is_container(started) or (operation and operation.effects <= HARMLESS))

    snapshots = [record for record in records if isinstance(record, Snapshotted)]
    changed = [record for record in records if isinstance(record, Changed)]
    failed = [each.step for each in open_snapshots(records)]
    failed += [each.step for each in changed if each.problem]
    recorded = {each.step for each in snapshots}.difference(failed)
    undone_whole = recorded - {each.step for each in snapshots if not each.contained}
    undone_whole -= {
        each.step.partition(f"/{DURING}")[0] for each in records if _has_reached_a_host(each)
    }
    calls = Counter(
        f"{record.op} {excerpt(record.input, 120)}"
        + ", beyond its changes to the workspace's files" * (record.step in recorded)
        for record in records
        if isinstance(record, Started)
        and not (record.changes or record.step in undone_whole)
        and is_irreversible(record)
    )
    left_out = {path: why for each in changed for path, why in each.unrecorded.items()}
    return [
        *(call + f" ({times} times)" * (times > 1) for call, times in calls.items()),
        *(f"{path}: {why}" for path, why in left_out.items()),
        *(f"changes that were not recorded: {each.problem}" for each in changed if each.problem),
    ]
