"""`Flux`, the public face of a host. All that is public here is promised, so `Host` stays inside.

A mistake in a request raises `UserError` before anything is recorded. Once a run has begun, however
it ends or parks is told by its `Outcome`.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from msgspec.structs import replace

from flux.envelope.approval import Approver
from flux.envelope.modes import Mode
from flux.envelope.operation import Operation
from flux.envelope.recovery import Settled
from flux.exceptions import FluxError, UserError
from flux.host import cancel as cancelling
from flux.host.answers import (
    NO_VALUE,
    Pending,
    answer_of,
    as_json,
    check_session,
    pending_in,
    run_to_cancel,
    runs_of,
    unfinished,
)
from flux.host.host import Host
from flux.host.options import MAX_MODEL_CALLS, RunOptions
from flux.host.run import Outcome
from flux.host.subscriptions import Backlog, RunEvent, observer_for
from flux.journal.cancel import cancel_unfinished, record_cancel
from flux.journal.records import ENDED, Record
from flux.journal.store import RunInfo, Store
from flux.journal.views.queries import current
from flux.lang import tree
from flux.lang.check import check, load
from flux.lang.diagnostics import Diagnostic
from flux.settings.file_io import read_text
from flux.system.base import System

if TYPE_CHECKING:
    from flux.models.base import Model

F = TypeVar("F", bound=Callable[..., Any])
_is_cleaning_up = ContextVar("is_cleaning_up", default=False)


class Flux:
    """A host for a program: it runs flows and turns in one workspace, and reads no config file.

    `store` is a folder for SQLite, a PostgreSQL URL, a store, or None for memory.
    `read_repository` lets it read the repository above the workspace, and `add_dirs` are more
    folders to work in.
    """

    _clean_ups: frozenset[asyncio.Task[None]] = frozenset()
    """Those that `cancel` has left to the running event loop."""
    _tool_options: RunOptions | None = None
    """Those of the agent's run, for a built-in tool that one of its tools calls."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        store: Store | str | os.PathLike[str] | None = None,
        caller: str | None = None,
        approver: Approver | None = None,
        system: System | None = None,
        model: str | Model | None = None,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        secrets: Mapping[str, str] | None = None,
        environ: Mapping[str, str] = os.environ,
        assume_yes: bool = False,
        mode: Mode | None = None,
        operations: Sequence[Operation] = (),
        read_repository: bool = False,
        add_dirs: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        self._host = Host(
            workspace,
            store=store,
            caller=caller,
            approver=approver,
            system=system,
            model=model,
            allow=allow,
            ask=ask,
            deny=deny,
            secrets=secrets,
            environ=environ,
            assume_yes=assume_yes,
            mode=mode,
            operations=operations,
            read_repository=read_repository,
            add_dirs=add_dirs,
        )

    @classmethod
    def configured(cls, workspace: str | os.PathLike[str] = ".", **options: Any) -> Self:
        """A host like the command's, with the user's store and both config files."""
        signature(Flux).bind(workspace, **options)  # `Host` takes more than is promised.
        return cls._around(Host.configured(workspace, **options))

    @classmethod
    def _around(cls, host: Host, options: RunOptions | None = None) -> Self:
        flux = cls.__new__(cls)
        flux._host, flux._tool_options = host, options
        return flux

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End its processes and connections, and close a store that it opened."""
        try:
            await self._await_clean_ups()
        finally:
            await self._host.aclose()

    async def prepare(self) -> None:
        """Find the saved operations and those of plugins, as each run does, for `check` to know."""
        await self._await_clean_ups()
        await self._host.prepare()

    @overload
    def operation(self, func: F) -> F: ...
    @overload
    def operation(
        self,
        *,
        name: str | None = None,
        effects: Iterable[str] | None = None,
        risk: str | None = None,
        idempotent: bool | None = None,
        needs_approval: bool = False,
        expose: bool = False,
    ) -> Callable[[F], F]: ...
    def operation(self, func: Any = None, **declarations: Any) -> Any:
        """Let flows call a typed function and, with `expose`, a turn's model too."""
        if func is None:
            return partial(self.operation, **declarations)
        from flux.host.python_ops import operation_of

        self._host.add(operation_of(func, **declarations))
        return func

    def parse(self, source: str | Path) -> tree.Program:
        """The syntax tree. Raises `InvalidProgram`, showing every error of syntax."""
        return load(*self._read(source), None)

    def check(self, source: str | Path) -> list[Diagnostic]:
        """Every error and warning, given this host's operations."""
        return check(*self._read(source), self._host.signatures())[1]

    async def run_flow(
        self,
        source: str | Path,
        inputs: Mapping[str, object] | None = None,
        *,
        entry: str | None = None,
        session: str | None = None,
        model: str | Model | None = None,
    ) -> Outcome:
        """Run a flow, in a new session unless one is named, until it ends or parks."""
        await self._prepare_for(session)
        program = self._host.load(*self._read(source), session)
        given = as_json("the inputs", inputs or {})
        if not isinstance(given, dict):
            raise UserError("the inputs are a dict, by name")
        return await self._host.start_flow(
            program, given, entry=entry, session=session, model=self._host.register_model(model)
        ).execute()

    async def run_turn(
        self,
        prompt: str,
        *,
        session: str | None = None,
        model: str | Model | None = None,
        effort: str | None = None,
        max_model_calls: int = MAX_MODEL_CALLS,
        max_cost: float | None = None,
    ) -> Outcome:
        """Run one turn of the agent. It withdraws a turn that is parked in the session."""
        await self._prepare_for(session)
        options = replace(
            self._host.options, effort=effort, max_model_calls=max_model_calls, max_cost=max_cost
        )
        name = self._host.register_model(model)
        start = partial(self._host.start_turn, prompt, session=session, model=name, options=options)
        run = await cancelling.after_clean_up(start, partial(cancelling.cancel, self._host))
        return await run.execute()

    def subscribe(self, callback: Callable[[RunEvent], object]) -> Callable[[], None]:
        """Call back with each event of every run, until the function that this gives is called."""
        return self._host.observe(observer_for(callback))

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[RunEvent]]:
        """The events of every run while the block lasts. Those unread can be read after it."""
        backlog = Backlog()
        unsubscribe = self.subscribe(backlog.put)
        try:
            yield backlog
        finally:
            unsubscribe()
            backlog.close()

    def pending(self, session: str | None = None) -> list[Pending]:
        """The requests that wait for a person, in one session or in the whole store."""
        runs = self._host.store.runs() if session is None else runs_of(self._host.store, session)
        return pending_in(self._host.store, runs)

    async def answer(
        self,
        session: str,
        *,
        approve: bool | None = None,
        reason: str | None = None,
        value: object = NO_VALUE,
        resolve: Settled | None = None,
        step: str | None = None,
        run: int | None = None,
    ) -> None:
        """Record an answer and run nothing, so that any process can `resume` later."""
        given = answer_of(
            self._host.caller, approve=approve, reason=reason, value=value, resolve=resolve
        )
        if given is None:
            raise UserError("give an answer: approve, value or resolve")
        await self._await_clean_ups()
        info = unfinished(self._host.store, session, step, run)
        await self._return_to(info)
        self._host.resume(info, given, step=step, goes_on=False).journal.release()

    async def resume(
        self,
        session: str,
        *,
        approve: bool | None = None,
        reason: str | None = None,
        value: object = NO_VALUE,
        resolve: Settled | None = None,
        step: str | None = None,
        run: int | None = None,
        model: str | Model | None = None,
    ) -> Outcome:
        """Go on with a run that is parked or was interrupted, giving it an answer or none."""
        given = answer_of(
            self._host.caller, approve=approve, reason=reason, value=value, resolve=resolve
        )
        await self._await_clean_ups()
        if given or step or run is not None:
            info = unfinished(self._host.store, session, step, run)
        else:
            info = current(runs_of(self._host.store, session))
        await self._return_to(info)
        return await self._host.resume(
            info, given, step=step, model=self._host.register_model(model)
        ).execute()

    async def acancel(self, session: str, *, run: int | None = None, now: bool = False) -> Outcome:
        """End for good a run that is parked or was interrupted, after its `finally` blocks.

        `now` skips them. The outcome is a parked one if they wait for a person.
        """
        await self._await_clean_ups()
        info = run_to_cancel(self._host.store, session, run)
        if now:
            cancel_unfinished(
                self._host.store, session, info.run, self._host.caller, cancelling.CANCELLED
            )
        return await cancelling.cancel(self._host, session, info.run)

    def cancel(self, session: str, *, run: int | None = None, now: bool = False) -> None:
        """As `acancel`, but a clean-up that cannot finish is logged, and left to be resumed.

        Under a running event loop the clean-up is a task, which the next method that runs
        anything waits for, as does `aclose`.
        """
        host = self._host
        number = run_to_cancel(host.store, session, run).run
        if now:
            cancel_unfinished(host.store, session, number, host.caller, cancelling.CANCELLED)
        elif record_cancel(host.store, session, number, host.caller, cancelling.CANCELLED):
            if loop := asyncio._get_running_loop():
                self._clean_ups |= {loop.create_task(self._clean_up(session, number))}
            else:
                asyncio.run(self._clean_up(session, number))

    def delete(self, session: str) -> list[str]:
        """Erase a session for good, and give the ids of its forks, which keep their copies.

        Raises `UserError` if it is running, or has a `finally` due.
        """
        host = self._host
        host.erase((), host.caller)  # This finishes an erasure that was cut short.
        check_session(host.store, session)
        return host.erase([session], host.caller)

    def records(self, session: str) -> list[Record]:
        """Those of each of its runs, in order."""
        runs = runs_of(self._host.store, session)
        return [record for info in runs for record in self._host.store.records(session, info.run)]

    async def replay(self, session: str) -> Outcome:
        """Run the session again from its record, with no model and no effect.

        Gives its last run's outcome, and raises `Divergence` where it leaves the record.
        """
        from flux.host.replay import replay

        for info in runs_of(self._host.store, session):
            records = self._host.store.records(session, info.run)
            outcome = await replay(session, records, self._host.secrets, info.run)
        return outcome

    async def _clean_up(self, session: str, run: int) -> None:
        _is_cleaning_up.set(True)
        try:
            await self._try_clean_up(session, run)
        except asyncio.CancelledError:  # The event loop is closing, and waits for this task.
            if self._host.store.runs(session)[run - 1].status in ENDED:
                _warn_unclean(session, "its event loop closed first; use `await acancel()`")
            else:
                await self._try_clean_up(session, run)
            raise

    async def _try_clean_up(self, session: str, run: int) -> None:
        try:
            outcome = await cancelling.cancel(self._host, session, run)
            problem = "it waits for an answer" if outcome.pending else outcome.error
        except FluxError as error:
            problem = self._host.secrets.redact(str(error))
        if problem:
            _warn_unclean(session, problem)

    async def _await_clean_ups(self) -> None:
        # An operation that a clean-up calls may itself use this host, and must not wait for it.
        if not _is_cleaning_up.get():
            if tasks := [task for task in self._clean_ups if not task.done()]:
                await asyncio.wait(tasks)
            self._clean_ups = frozenset(task for task in self._clean_ups if not task.done())

    def _read(self, source: str | Path) -> tuple[str, str]:
        """Its text, redacted, and its name."""
        if isinstance(source, Path):
            return self._host.secrets.redact(read_text(source)), str(source)
        return self._host.secrets.redact(source), "<source>"

    async def _prepare_for(self, session: str | None) -> None:
        if session is not None:
            check_session(self._host.store, session)
        await self.prepare()

    async def _return_to(self, info: RunInfo) -> None:
        self._host.check_workspace(info)
        await self.prepare()


def _warn_unclean(session: str, problem: str) -> None:
    logging.getLogger("flux").warning("session %s has not cleaned up: %s", session, problem)
