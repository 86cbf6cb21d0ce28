"""Cancellation replay: cancelled code is run again, and stops where its records end.

Cancelling a task only stops it. Its `finally` blocks run in this second pass, which is the same
whether it follows at once or after a crash.
"""

from flux.envelope.site import CallSite
from flux.journal.journal import Journal, Parked


class ReplayEnded(Exception):
    """A cancellation replay has reached the end of its records. Only a `finally` sees this."""


def stop_if_cancelled(journal: Journal, site: CallSite) -> None:
    """Call this before doing anything that the journal does not hold yet.

    A cancellation replay withdraws the step's open requests and ends. A plain replay parks.
    """
    if site.cancellation:
        journal.withdraw(site.step)
        raise ReplayEnded
    if journal.replaying:
        journal.unrecorded.append(site.step)
        raise Parked
