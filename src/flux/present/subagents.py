"""The names of a run's sub-agents, and which of them a step belongs to."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from flux.journal.records import Record, Started
from flux.loop.names import TASK


class SubAgent(Struct, frozen=True):
    role: str
    name: str
    """The role, numbered from the second of each, such as `scout 2`."""


class SubAgents:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._by_step: dict[str, SubAgent] = {}
        self._roles: Counter[str] = Counter()
        for record in records:
            self.note(record)

    def note(self, record: Record) -> None:
        if isinstance(record, Started) and record.op == TASK and record.step not in self._by_step:
            role = str(record.input.get("role"))
            self._roles[role] += 1
            number = self._roles[role]
            self._by_step[record.step] = SubAgent(role, role if number == 1 else f"{role} {number}")

    def around(self, step: str) -> SubAgent | None:
        """The innermost one that the step is inside."""
        return next(filter(None, map(self._by_step.get, ancestors(step))), None)

    def tag(self, step: str) -> str:
        """Such as `[scout 2] `, for a sub-agent's `task` and all beneath it. Otherwise empty."""
        agent = self._by_step.get(step) or self.around(step)
        return f"[{agent.name}] " if agent else ""


def ancestors(step: str) -> Iterator[str]:
    """The steps that this one is beneath, the nearest first."""
    while step := step.rpartition("/")[0]:
        yield step
