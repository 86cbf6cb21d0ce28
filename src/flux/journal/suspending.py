"""Lets synchronous code wait for the store while the event loop goes on.

A service runs each task in a greenlet, as SQLAlchemy's asyncio layer does. `wait` suspends the
task in the middle of a step, which is the code between two of its awaits. A step stays whole: a
cancellation is delivered at its end, and the other tasks of its `Group` do not move until then.
"""

from __future__ import annotations

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from flux.journal.task_group import Group, current_group

T = TypeVar("T")


class Wait(asyncio.Future[Any]):
    """A future that cancelling its task does not end. The task is cancelled when it wakes."""

    def cancel(self, msg: object = None) -> bool:
        return False

    def wake(self) -> None:
        if not self.done():
            self.set_result(None)


class _TaskGreenlet(greenlet):
    def __init__(self, coroutine: Generator[Any, None, Any]) -> None:
        super().__init__()
        self.coroutine = coroutine
        self.after_step: list[Callable[[], None]] = []
        self.gr_context = getcurrent().gr_context

    def run(self, error: BaseException | None) -> Any:
        """Hands its parent whatever the coroutine awaits, and is handed what to throw into it."""
        assert self.parent is not None
        while True:
            try:
                awaited = self.coroutine.throw(error) if error else self.coroutine.send(None)
            except StopIteration as stop:
                return stop.value
            finally:
                error = None
                while self.after_step:
                    self.after_step.pop()()
            error = self.parent.switch(awaited)


def can_wait() -> bool:
    """Whether the caller is in a task that `wait` can suspend."""
    return isinstance(getcurrent(), _TaskGreenlet)


def wait(future: Wait) -> None:
    """Suspend the calling task until the future is done."""
    parent, group = getcurrent().parent, current_group.get()
    assert parent is not None
    if group:
        pause(group)
    parent.switch(future)


def pause(group: Group) -> None:
    """Keep the group's other tasks still until the calling task's step ends."""
    if can_wait() and group.suspended is None:
        group.suspended = []
        after_step(group.resume)


def after_step(callback: Callable[[], None]) -> None:
    """Call it when the calling task next awaits, or ends."""
    current = getcurrent()
    assert isinstance(current, _TaskGreenlet)
    current.after_step.append(callback)


async def suspendable(coroutine: Awaitable[T]) -> T:
    """Await a coroutine whose synchronous code may `wait`."""
    result: T = await (coroutine if can_wait() else _drive(coroutine.__await__()))
    return result


@contextmanager
def suspendable_tasks() -> Iterator[None]:
    """Make `suspendable` each task that the running loop starts meanwhile."""
    loop = asyncio.get_running_loop()
    former: Any = loop.get_task_factory()

    def new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        outer: Any = suspendable(coroutine)
        outer.__qualname__ = getattr(coroutine, "__qualname__", "task")
        task = (
            former(loop, outer, **options) if former else asyncio.Task(outer, loop=loop, **options)
        )
        task.add_done_callback(lambda task: coroutine.close())  # It may never have begun.
        return task

    loop.set_task_factory(new_task)
    try:
        yield
    finally:
        if loop.get_task_factory() is new_task:
            loop.set_task_factory(former)


@types.coroutine
def _drive(coroutine: Generator[Any, None, Any]) -> Generator[Any, None, Any]:
    inner, task = _TaskGreenlet(coroutine), asyncio.current_task()
    assert task is not None
    error: BaseException | None = None
    while True:
        while (group := current_group.get()) and group.suspended is not None:
            group.suspended.append(resumed := Wait())
            error = (yield from _until(resumed)) or error
        awaited = inner.switch(error)
        error = cancelled = None
        while isinstance(awaited, Wait):
            cancelled = (yield from _until(awaited)) or cancelled
            awaited = inner.switch()
        if cancelled and task.cancelling() and not inner.dead:  # Unless a timeout took it back.
            task.uncancel()
            task.cancel(*cancelled.args)
        if inner.dead:
            return awaited
        try:
            yield awaited
        except BaseException as thrown:
            error = thrown


def _until(future: Wait) -> Generator[Any, None, asyncio.CancelledError | None]:
    """Wait for the future, and give the cancellation that came meanwhile, if any."""
    cancelled = None
    while not future.done():
        try:
            yield from future.__await__()
        except asyncio.CancelledError as error:
            cancelled = error
    return cancelled
