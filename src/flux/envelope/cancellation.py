"""How cancelled work is wound up: it is run again, cut, and stops where its records end.

Cancelling a task only gets it out of the way. All the cleaning up happens in that second pass,
which is the same whether it follows at once or after a crash.
"""

from flux.envelope.site import CallSite
from flux.journal.journal import Journal, Parked


class ReplayEnded(Exception):
    """Cut work has reached the end of its records. Only a `finally` notices it pass."""


def stop_if_cancelled(journal: Journal, site: CallSite) -> None:
    """For a step that is about to do something new. What it had asked a person is withdrawn.

    A replay does nothing new either, and waits there as if for a person.
    """
    if site.cancellation:
        journal.withdraw(site.step)
        raise ReplayEnded
    if journal.replaying:
        journal.unrecorded.append(site.step)
        raise Parked
