"""The round in which each loop of a run parked, so that a resumption need not replay the others.

It is never stored. A replay of the earlier rounds would come to the same state.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from flux.values import Object


class Round(NamedTuple):
    """A loop as one of its rounds began."""

    number: int
    env: Object
    state: Any
    """What else the loop carries from round to round."""


class ParkedRounds:
    def __init__(self) -> None:
        self._rounds: dict[str, Round] = {}
        """By the loop's step, to which a round's step adds `:` and its number."""

    def save(self, loop: str, round: Round) -> None:
        self._rounds[loop] = round

    def restore(self, loop: str, env: Object) -> Round | None:
        """The round to go on from, if there is one. `env` is then set to its bindings."""
        if round := self._rounds.pop(loop, None):
            env.clear()
            env.update(round.env)
        return round

    def must_replay(self, steps: Collection[str]) -> None:
        """Forget the loops that would skip one of these steps."""
        for loop, round in list(self._rounds.items()):
            inside = (step for step in steps if step.startswith(f"{loop}:"))
            if any(not step.startswith(f"{loop}:{round.number}/") for step in inside):
                del self._rounds[loop]
