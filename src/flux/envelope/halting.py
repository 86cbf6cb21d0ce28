"""Where a cancelled arm stops: at its first step that has no record, live or on resume alike."""

from asyncio import CancelledError

from flux.envelope.site import Site
from flux.journal.journal import Journal


def halt_if_cut(journal: Journal, site: Site) -> None:
    """For a step that is about to do something new. What it had asked a person is withdrawn."""
    if site.cuts and site.is_cut:
        journal.withdraw(site.step)
        raise CancelledError
