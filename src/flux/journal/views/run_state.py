"""`RunState`: what a request needs to know of a run, as a fold that keeps few of its records."""

from flux.journal.journal import track_requests
from flux.journal.records import (
    MODEL_CALL,
    Asked,
    Finished,
    Opened,
    Record,
    Resumed,
    Started,
)


class RunState:
    def __init__(self, opened: Opened) -> None:
        self.opened, self.model = opened, opened.model
        self.count = 1
        """How many records it has taken."""
        self.last: Record = opened
        self._waiting: dict[str, Asked] = {}
        self._indexes: dict[str, int] = {}
        self._under_way: dict[str, Started] = {}
        self._resumed: tuple[int, list[Record]] = 0, []
        self._has_agent = opened.mode == "turn"

    @property
    def requests(self) -> dict[int, Asked]:
        """Those that wait for a person, by their indexes among the records."""
        return dict(sorted((self._indexes[step], it) for step, it in self._waiting.items()))

    def take(self, record: Record) -> None:
        track_requests(self._waiting, record)
        match record:
            case Asked():
                self._indexes = {s: i for s, i in self._indexes.items() if s in self._waiting}
                self._indexes[record.step] = self.count
            case Resumed():
                self.model = record.model
                self._resumed = self.count, list(self._under_way.values())
            case Started():
                self._under_way[record.step] = record
            case Finished():
                self._under_way.pop(record.step, None)
                if record.op == MODEL_CALL and record.step.rpartition("/")[2] == "model":
                    outer = (record.step.startswith(f"{step}/") for step in self._under_way)
                    self._has_agent = self._has_agent or not any(outer)
        self.count, self.last = self.count + 1, record

    def context(self, skip: int) -> list[Record] | None:
        """The few of the first `skip` records that the later ones cannot be shown without.

        None if it may take them all, as it does to tell which reply a tool's result answers.
        """
        if skip == 0:
            return []
        resumed_at, containers = self._resumed
        is_latest = 0 < resumed_at < skip
        return [self.opened, *containers] if is_latest and not self._has_agent else None
