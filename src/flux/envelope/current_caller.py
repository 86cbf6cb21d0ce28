"""The caller of the run that the current task or thread works for.

It is for a program's own objects, such as a memory, that a tool calls with no run at hand. It
grants nothing: policy takes its caller as an argument.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_caller: ContextVar[str | None] = ContextVar("flux_caller", default=None)


def current_caller() -> str | None:
    """None outside a run."""
    return _caller.get()


@contextmanager
def acting_for(caller: str) -> Iterator[None]:
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)
