"""Plans an undo, without changing anything.

No action is planned that is sure to fail, since it would skip the rest of the batch, and no file is
removed while it holds what could not be put back where it was moved from.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.journal.records import Finished, Opened, Record, Started
from flux.journal.views.queries import undone
from flux.lang.check import load
from flux.lang.effects import HARMLESS
from flux.lang.entries import flows_of
from flux.ops.undo.chains import Walk, Walker, chains
from flux.values import Object, excerpt, without_nulls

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


class Planner:
    def __init__(self, run: RunServices, site: CallSite, number: int) -> None:
        self._run, self._site, self._number = run, site, number
        self._records = run.journal.other_runs()[number]
        self._walks: dict[str, Walk] = {}
        self._refused: dict[str, str] = {}

    async def plan(self) -> Plan:
        restored = undone(self._run.journal.other_runs().values()).get(self._number, {})
        for path, links in chains(self._records).items():
            try:
                walker = Walker(self._run, path, await self._run.system.copy(path))
                self._walks[path] = await walker.walk(links, restored.get(path))
            except RunError as error:
                self._refused[path] = str(error)
        unchanged = [path for path, walk in self._walks.items() if not walk.has_changed]
        changed = {path: walk for path, walk in self._walks.items() if walk.has_changed}
        proposed = self._moves_back(changed)
        proposed += [self._reversal(path, walk) for path, walk in changed.items()]
        reversals = self._without_data_loss(
            [each for each in proposed if await self._can_run(each)]
        )
        reversals.sort(key=lambda reversal: _ORDER.index(reversal.op))
        return Plan(
            reversals, unchanged, self._refused, _irreversible_effects(self._run, self._records)
        )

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
            if here and there and (here.now, here.then) == (there.then, there.now) and not here.was:
                del changed[target], changed[source]
                found = {target: here.now, source: None}
                moves.append(Reversal("move", {"from": target, "to": source}, found))
        return moves

    def _reversal(self, path: str, walk: Walk) -> Reversal:
        was, found = walk.was, {path: walk.now}
        if was is None:
            return Reversal("delete", {"path": path}, found)
        if was.link is None:
            return Reversal("truncate", {"path": path, "length": was.length}, found)
        saved = {"path": path, "run": self._number, "record": was.link.index}
        given = without_nulls({"length": was.length, "mode": was.mode})
        return Reversal("restore", saved | given, found)

    async def _can_run(self, reversal: Reversal) -> bool:
        gate, operation = self._run.gate, self._site.operations[reversal.op]
        try:
            call = await gate.authorize(self._site, operation, reversal.input)
            (action,) = await gate.freeze([call], shown=False)
            if action.refusal:
                raise action.refusal.error()
        except RunError as error:
            self._refused |= dict.fromkeys(reversal.found, str(error))
            return False
        return True

    def _without_data_loss(self, reversals: list[Reversal]) -> list[Reversal]:
        """Drop the reversals that would destroy content moved from a file that is left alone."""
        stranded = {path: path for path in self._refused}
        for source, target in self._moves():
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


def _irreversible_effects(run: RunServices, records: Sequence[Record]) -> list[str]:
    """The effects that were not on files. A container's are those of the calls inside it."""
    is_container = container_test(run.catalogue, records)

    def is_irreversible(started: Started) -> bool:
        operation = run.catalogue.get(started.op)
        return not (is_container(started) or (operation and operation.effects <= HARMLESS))

    calls = Counter(
        f"{record.op} {excerpt(record.input, 120)}"
        for record in records
        if isinstance(record, Started) and not record.changes and is_irreversible(record)
    )
    return [call + f" ({times} times)" * (times > 1) for call, times in calls.items()]
