"""A bounded cache of runs' states, so that a request reads only the records that are new."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from flux.exceptions import UserError
from flux.journal.records import Opened, ends_run
from flux.journal.store import Store

if TYPE_CHECKING:
    from flux.journal.views.run_state import RunState

FEWEST_RECORDS = 20
"""A shorter run is as quickly read whole."""
_MOST_KEPT = 256


class RunStates:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], RunState] = {}

    def read(self, store: Store, session: str, run: int) -> RunState:
        """The run's state as it stands in the store. It holds good until the caller next awaits."""
        from flux.journal.views.run_state import RunState  # Only a service loads it.

        state = self._kept.pop((session, run), None)
        records = store.records(session, run, state.count - 1) if state else []
        if state is None or records[:1] != [state.last]:  # A deleted session's id may be reused.
            if not (records := store.records(session, run)):
                raise UserError(f"session {session} has been deleted")
            state = RunState(cast(Opened, records[0]))
        for record in records[1:]:
            state.take(record)
        is_long = state.count >= FEWEST_RECORDS
        if is_long and not (ends_run(state.last) and state.opened.mode == "turn"):
            self._kept[session, run] = state
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return state

    def forget(self, session: str) -> None:
        self._kept = {key: state for key, state in self._kept.items() if key[0] != session}
