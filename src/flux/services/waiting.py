"""Requests that wait for a person, and who may answer them.

A request's id is its index in the journal, so it never comes to name another. A question is its
session's owner's to answer. An approval or a doubt is an approver's, whoever owns the session.
Every route answers through `answer`, so these rules hold on all of them.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import Struct

from flux.envelope.approval import Review
from flux.envelope.expiry import expires_at, has_expired
from flux.exceptions import UserError
from flux.fairness import paced
from flux.host.answers import Answer, Resolution, Value
from flux.http import Principal
from flux.journal.records import Approval, Asked, Doubt, Opened, Question, RequestKey
from flux.journal.store import Owned, RunInfo, skipping_unverified
from flux.journal.views.queries import describe_request
from flux.journal.views.run_state import RunState
from flux.services.sessions import Busy, Mismatch, NotFound, RunHandle, Sessions
from flux.values import Object, digest

_ID = re.compile(r"(\w+)-([0-9]{1,9})-([0-9]{1,9})")
_ANSWERS: dict[type, type] = {Value: Question, Review: Approval, Resolution: Doubt}
_PARKING_SECONDS, _POLL_SECONDS = 10, 0.05


class Forbidden(UserError):
    """The caller can see it, and has no right to answer it."""


class Waiting(Struct, frozen=True):
    """A request that has no answer yet, with its run."""

    info: RunInfo
    opened: Opened
    index: int  # Among the run's records.
    asked: Asked

    def described(self) -> Object:
        return described(self.info.session, self.info.run, self.opened, self.index, self.asked)


def pending(session: str, run: int, state: RunState) -> list[Object]:
    return [described(session, run, state.opened, *each) for each in state.requests.items()]


def shown_to(sessions: Sessions, principal: Principal, request: Object) -> Object:
    """A described request. One who may not read its details learns only which tools wait."""
    if sessions.shows_details(principal) or request["kind"] == "question":
        return request
    if request["kind"] == "doubt":
        return request | {"input": {}, "why": ""}
    return request | {"actions": [{"op": it["op"]} for it in request["actions"]], "subjects": []}


async def visible(sessions: Sessions, principal: Principal) -> AsyncIterator[Waiting]:
    """The requests that the principal may see and that have not expired, oldest run first."""
    async for info in paced(sessions.store.unfinished()):
        with skipping_unverified():
            if _sees(sessions, principal, info.session, as_approver=info.status != "awaiting"):
                for each in _waiting_in(sessions, principal, info):
                    if not has_expired(each.opened, each.asked):
                        yield each


async def listed(sessions: Sessions, principal: Principal, kind: str) -> list[Object]:
    """The visible approvals, doubts or questions."""
    every = [each.described() async for each in visible(sessions, principal)]
    return [shown_to(sessions, principal, each) for each in every if each["kind"] == kind]


async def answer(
    sessions: Sessions,
    principal: Principal,
    id: str,
    given: Answer,
    fingerprint: str | None = None,
    key: RequestKey | None = None,
) -> RunHandle:
    """A run can ask while its other arms still work, so this waits a while for it to park."""
    await sessions.prepare()
    for _ in range(round(_PARKING_SECONDS / _POLL_SECONDS)):
        found = find(sessions, principal, id, _ANSWERS[type(given)])
        info, asked = found.info, found.asked
        if not isinstance(given, Value) and (why := why_forbidden(sessions, principal, info)):
            raise Forbidden(why)
        if isinstance(given, Review) and fingerprint != found.described()["fingerprint"]:
            raise Mismatch("that is not the fingerprint of this approval; nothing was decided")
        if not sessions.is_running(info):
            with suppress(Owned):
                return await sessions.answer(principal, info, given, asked.step, key)
        await asyncio.sleep(_POLL_SECONDS)
    raise Busy(info.session)


def find(sessions: Sessions, principal: Principal, id: str, kind: type | None = None) -> Waiting:
    """The visible request with that id. Raises `NotFound`."""
    what = kind.__name__.lower() if kind else "request"
    missing = NotFound(f"no such {what} waits for an answer")
    if not (parts := _ID.fullmatch(id)):
        raise missing
    session, run, index = parts[1], int(parts[2]), int(parts[3])
    info = next((info for info in sessions.recent(session) if info.run == run), None)
    if info is None or not _sees(sessions, principal, session):
        raise missing
    for each in _waiting_in(sessions, principal, info):
        if each.index == index and isinstance(each.asked.request, kind or object):
            if has_expired(each.opened, each.asked):
                raise NotFound("that request has expired, and can no longer be approved")
            return each
    raise missing


def _waiting_in(sessions: Sessions, principal: Principal, info: RunInfo) -> list[Waiting]:
    """Of a run that the principal sees. Only its owner sees its questions."""
    state = sessions.state(info.session, info.run)
    is_owner = sessions.owner(info.session) == principal.name
    return [
        Waiting(info, state.opened, index, asked)
        for index, asked in state.requests.items()
        if is_owner or not isinstance(asked.request, Question)
    ]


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


def described(session: str, run: int, opened: Opened, index: int, asked: Asked) -> Object:
    common = {"id": f"{session}-{run}-{index}", "session_id": session, "caller": opened.caller}
    fields = common | describe_request(asked)
    if not isinstance(asked.request, Approval):
        return fields
    if (deadline := expires_at(opened, asked)) is not None:
        fields["expires_at"] = deadline
    actions = asked.request.actions
    return fields | {
        "fingerprint": digest(actions),
        "tool": ", ".join(dict.fromkeys(action.op for action in actions)),
        "subjects": list(dict.fromkeys(s.name for action in actions for s in action.subjects)),
    }
