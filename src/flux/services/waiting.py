"""Requests that wait for a person, and who may answer them.

A request's id is its index in the journal, so it never comes to name another. A question is its
session's owner's to answer. An approval or a doubt is an approver's, whoever owns the session.
Every route answers through `answer`, so these rules hold on all of them.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from flux.envelope.approval import Review
from flux.exceptions import UserError
from flux.fairness import paced
from flux.host.answers import Answer, Resolution, Value
from flux.http import Principal
from flux.journal.journal import unanswered
from flux.journal.records import Approval, Asked, Doubt, Opened, Question, Record
from flux.journal.store import Owned, RunInfo
from flux.journal.views.queries import describe_request
from flux.services.sessions import Busy, Mismatch, NotFound, RunHandle, Sessions
from flux.values import Object, digest

_ID = re.compile(r"(\w+)-([0-9]{1,9})-([0-9]{1,9})")
_ANSWERS: dict[type, type] = {Value: Question, Review: Approval, Resolution: Doubt}
_PARKING_SECONDS, _POLL_SECONDS = 10, 0.05


class Forbidden(UserError):
    """The caller can see it, and has no right to answer it."""


def pending(session: str, run: int, records: Sequence[Record]) -> list[Object]:
    common = {"session_id": session, "caller": cast(Opened, records[0]).caller}
    return [
        {"id": f"{session}-{run}-{index}"} | common | _described(asked)
        for index, asked in _open_requests(records).items()
    ]


async def listed(sessions: Sessions, principal: Principal, kind: str) -> list[Object]:
    """The approvals or the doubts that the principal may see, oldest run first."""
    store, found = sessions.store, []
    async for info in paced(store.unfinished()):
        if info.status != "awaiting" and _sees(sessions, principal, info.session):
            requests = pending(info.session, info.run, store.records(info.session, info.run))
            found += [request for request in requests if request["kind"] == kind]
    return found


async def answer(
    sessions: Sessions, principal: Principal, id: str, given: Answer, fingerprint: str | None = None
) -> RunHandle:
    """A run can ask while its other arms still work, so this waits a while for it to park."""
    await sessions.prepare()
    for _ in range(round(_PARKING_SECONDS / _POLL_SECONDS)):
        info, asked = _find(sessions, principal, id, _ANSWERS[type(given)])
        if isinstance(given, Review) and fingerprint != _described(asked)["fingerprint"]:
            raise Mismatch("that is not the fingerprint of this approval; nothing was decided")
        if not sessions.is_running(info):
            with suppress(Owned):
                return await sessions.answer(principal, info, given, asked.step)
        await asyncio.sleep(_POLL_SECONDS)
    raise Busy(info.session)


def _find(sessions: Sessions, principal: Principal, id: str, kind: type) -> tuple[RunInfo, Asked]:
    missing = NotFound(f"no such {kind.__name__.lower()} waits for an answer")
    if not (parts := _ID.fullmatch(id)):
        raise missing
    session, run, index = parts[1], int(parts[2]), int(parts[3])
    info = next((info for info in sessions.runs(session) if info.run == run), None)
    if info is None or not _sees(sessions, principal, session, as_approver=kind is not Question):
        raise missing
    asked = _open_requests(sessions.store.records(session, run)).get(index)
    if asked is None or not isinstance(asked.request, kind):
        raise missing
    if kind is not Question and (why := why_forbidden(sessions, principal, info)):
        raise Forbidden(why)
    return info, asked


def why_forbidden(sessions: Sessions, principal: Principal, info: RunInfo) -> str | None:
    """Why the principal may not answer that run's approvals and doubts, if so."""
    if not principal.may_approve:
        return f"{principal.name} is not an approver"
    caller = sessions.store.opened(info.session, info.run).caller
    if principal.name == caller and not principal.may_approve_own:
        return f"{principal.name} made this request, so another approver must answer it"
    return None


def _sees(
    sessions: Sessions, principal: Principal, session: str, *, as_approver: bool = True
) -> bool:
    owner = sessions.owner(session)
    return owner == principal.name or (owner is not None and as_approver and principal.may_approve)


def _open_requests(records: Sequence[Record]) -> dict[int, Asked]:
    """By their indexes among the records."""
    waiting = {id(asked): asked for asked in unanswered(records)}
    return {index: waiting[id(each)] for index, each in enumerate(records) if id(each) in waiting}


def _described(asked: Asked) -> Object:
    if not isinstance(asked.request, Approval):
        return describe_request(asked)
    actions = asked.request.actions
    return describe_request(asked) | {
        "fingerprint": digest(actions),
        "tool": ", ".join(dict.fromkeys(action.op for action in actions)),
        "subjects": list(dict.fromkeys(s.name for action in actions for s in action.subjects)),
    }
