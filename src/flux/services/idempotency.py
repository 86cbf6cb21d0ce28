"""Idempotency keys: a request that is sent again joins the work that the first one started.

The key is in the record that starts or resumes the run, and the store indexes it. So it holds
across restarts and among servers, and it is deleted with its session.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from flux.exceptions import UserError
from flux.http import Principal
from flux.journal.records import Opened, RequestKey, Resumed
from flux.journal.store import Owned
from flux.services.sessions import Mismatch, RunHandle, Sessions
from flux.values import digest

Work: TypeAlias = Callable[[RequestKey | None], Awaitable[RunHandle]]
"""Starts or resumes a run, whose record it gives the key."""


def request_key(
    sessions: Sessions, principal: Principal, key: str, target: Sequence[str], body: object
) -> RequestKey | None:
    """A key is the principal's own, for one target. It salts the body, which may hold a secret."""
    if not key:
        return None
    name = sessions.key_of(principal, "request", *target, key)
    return RequestKey(name, digest([key, body])[-len(name) :])


async def once(sessions: Sessions, key: RequestKey | None, work: Work) -> RunHandle:
    """Do the work, unless a request with this key has. Raises `Mismatch` if it had another body."""
    if key is None:
        return await work(None)
    if (first := _first(sessions, key)) is None:
        try:
            return await work(key)
        except UserError:  # As when a copy of the request came first, and the session is busy.
            if (first := _first(sessions, key)) is None:
                raise
    await rejoin(sessions, first)
    return first


async def rejoin(sessions: Sessions, handle: RunHandle) -> None:
    """Resume a run that nobody is working on, as when the server that took it has died."""
    driver, (session, run, _) = sessions.driver, handle
    # In this order: another server may end the run, and let it go, between the two reads.
    if not driver.is_under_way(session, run) and (info := driver.running_info(session, run)):
        with suppress(Owned):
            sessions.host.check_workspace(info)
            await driver.resume(info)


def _first(sessions: Sessions, key: RequestKey) -> RunHandle | None:
    for info in sessions.store.runs_with_key(key.key):
        records = sessions.store.records(info.session, info.run)
        for index, record in enumerate(records):
            given = record.request if isinstance(record, Opened | Resumed) else None
            if given and given.key == key.key:
                if given != key:
                    raise Mismatch("that Idempotency-Key or message id was used with another body")
                return info.session, info.run, index and index + 1
    return None
