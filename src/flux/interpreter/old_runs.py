"""Support for runs begun by Flux 0.1.0, where a missing field was often null and not an error.

Such a run keeps the old meaning wherever its records show that it has been before, so it replays
and resumes as it went. Beyond that, a missing field is an error as in any run. That error is
recorded, since a later pass could not tell how far the records went at the time.
"""

from collections.abc import Sequence

from msgspec.structs import asdict

from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code
from flux.interpreter.pure import pure
from flux.journal.journal import Journal, is_under, unanswered
from flux.journal.records import (
    Answered,
    Asked,
    Closed,
    Decided,
    Finished,
    Opened,
    Receipt,
    Record,
    Resumed,
    Started,
    StepRecord,
    ToolUse,
)
from flux.journal.views.forking import is_beside
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.semantics import MissingField
from flux.regexes import lazy_regex
from flux.values import Json

_MAY_READ_FIELDS = (tree.Access, tree.Call, tree.Text)
_ENDS_WITH_DECISION = lazy_regex(r"(race|timeout|loop)\b[^/]*$")


def is_old(opened: Opened) -> bool:
    return not opened.strict_fields


class _TracedSite(CallSite, frozen=True):
    reached: set[str] = set()  # noqa: RUF012
    """Every step that this pass has come to, in any arm. Its site is made after its input."""

    def at(self, name: str, use: ToolUse | None = None) -> CallSite:
        child = super().at(name, use)
        self.reached.add(child.step)
        return child


def traced(site: CallSite) -> CallSite:
    """The site from which an old run starts."""
    return site if isinstance(site, _TracedSite) else _TracedSite(**asdict(site))


def expression(journal: Journal, node: tree.Expression) -> Code:
    """A pure expression of an old run."""
    readers = (part for part in tree.walk(node) if isinstance(part, _MAY_READ_FIELDS))
    if (first := next(readers, None)) is None:
        return pure(journal, node)
    strict, lenient = pure(journal, node), pure(journal, node, lenient=True)
    name = f"missing-field:{first.at.line}:{first.at.column}"

    async def run(env: Env, site: CallSite) -> Json:
        try:
            await strict.run(env, site)
        except MissingField:
            step = site.at(name).step
            if journal.find(Decided, step):
                raise
            if not (
                journal.replaying or site.cancellation or journal.view(_History).has_passed(site)
            ):
                journal.append(Decided(step, True))
                raise
        except RunError:
            pass  # The old meaning has the last word, and raises it again if it holds there.
        return await lenient.run(env, site)

    return Code(run)


class _History:
    """How far the run had come when this process took it over."""

    def __init__(self, journal: Journal) -> None:
        records = journal.records[: _taken_over(journal.records)]
        self._steps = {r.step for r in records if isinstance(r, Started | Finished | Asked)}
        self._ended = {r.step for r in records if isinstance(r, StepRecord) and _is_end(r)}
        self._parked_at = _parked_at(records)

    def has_passed(self, site: CallSite) -> bool:
        """Whether an earlier pass came to this point."""
        assert isinstance(site, _TracedSite)
        if self._parked_at:  # Every arm went on until it ended or asked.
            passed = self._parked_at & site.reached
            return all(is_beside(step, site.step) for step in passed)
        ahead = self._steps - site.reached
        return any(is_under(site.step, step) for step in self._ended) or not all(
            is_beside(step, site.step) for step in ahead
        )


def _taken_over(records: Sequence[Record]) -> int:
    """How many of the records earlier passes made."""
    marks = (count for count, r in enumerate(records, 1) if isinstance(r, Resumed | Closed))
    return max(marks, default=len(records))


def _is_end(record: StepRecord) -> bool:
    """Whether all that is under its step had run."""
    if isinstance(record, Decided):
        return bool(_ENDS_WITH_DECISION.match(record.step.rpartition("/")[2]))
    return isinstance(record, Finished)


def _parked_at(records: Sequence[Record]) -> set[str]:
    """The requests that it waited on, if no arm has gone on since it parked."""
    for count in range(len(records), 0, -1):
        if isinstance(records[count - 1], Closed):
            return {asked.step for asked in unanswered(records[:count])}
        if not isinstance(records[count - 1], Resumed | Answered | Receipt):
            break
    return set()
