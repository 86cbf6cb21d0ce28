"""The pages of `ListTasks`: filtered, newest first, and found by a cursor.

A cursor is a place in that order, so tasks that come or go between pages shift no other.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import TypeAlias

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError
from msgspec import Struct, json

from flux.journal.store import RunInfo
from flux.services.a2a.tasks import state_of

_DEFAULT_SIZE, _LARGEST_SIZE = 50, 100

_Place: TypeAlias = tuple[int, str, int]
"""When a task's status last changed, its session and its run."""


class Page(Struct, frozen=True):
    runs: list[RunInfo]
    size: int
    """The most that it could have held."""
    total: int
    """How many tasks meet the filters, on all pages."""
    next_token: str
    """Empty on the last page."""


def page_of(runs: Iterable[RunInfo], params: a2a.ListTasksRequest) -> Page:
    """The page that is asked for, out of all the runs that the caller may see."""
    size = params.page_size if params.HasField("page_size") else _DEFAULT_SIZE
    if not 1 <= size <= _LARGEST_SIZE:
        raise InvalidParamsError(f"pageSize must be from 1 to {_LARGEST_SIZE}")
    since = params.status_timestamp_after.ToNanoseconds()
    rest = found = [
        info
        for info in runs
        if info.mode == "turn"
        and params.status in (a2a.TASK_STATE_UNSPECIFIED, state_of(info.status))
        and info.updated * 1_000_000 >= since
    ]
    found.sort(key=_place, reverse=True)
    if params.page_token:
        last = _decode(params.page_token)
        rest = [info for info in found if _place(info) < last]
    token = _encode(_place(rest[size - 1])) if len(rest) > size else ""
    return Page(rest[:size], size, len(found), token)


def _place(info: RunInfo) -> _Place:
    return info.updated, info.session, info.run


def _encode(place: _Place) -> str:
    return urlsafe_b64encode(json.encode(place)).decode()


def _decode(token: str) -> _Place:
    try:
        return json.decode(urlsafe_b64decode(token), type=_Place)
    except ValueError:
        raise InvalidParamsError("pageToken is not one that this server gave") from None
