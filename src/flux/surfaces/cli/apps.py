"""`flux app run`, and `flux resume` for a run of an app."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import click
from msgspec.structs import replace

from flux.envelope.approval import Approver, Request, Review
from flux.exceptions import UserError
from flux.host.driver import Driver
from flux.host.host import Host
from flux.host.kinds import AppMessage, AppTurn
from flux.host.run import Outcome, Run
from flux.http import run_service
from flux.journal.records import Opened
from flux.lang import tree
from flux.lang.check import check
from flux.lang.diagnostics import InvalidProgram, render
from flux.lang.entries import has_events
from flux.present.terminal import err
from flux.services.apps.app import TERMINAL, App, origin_of
from flux.services.apps.config import AppConfig
from flux.services.apps.worker_app import rebuilt
from flux.settings.file_io import read_text
from flux.surfaces.cli.requests import TerminalApprover
from flux.surfaces.cli.run_flags import EXIT_CODES, RunFlags, redacting
from flux.surfaces.cli.service import Service, driver_for, serving
from flux.values import count


@click.group()
def app() -> None:
    """Run agents and journeys behind channels."""


@app.command("run")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--no-auth", is_flag=True, help="Open a channel with no `token` to every user of this machine."
)
@serving
def run_app(service: Service, file: Path, no_auth: bool) -> int:
    """Run an app until it is stopped or, if it has only a cli channel, until its input ends."""
    return run_service(lambda stopping: _serve(service, file, no_auth, stopping))


async def _serve(service: Service, file: Path, no_auth: bool, stopping: asyncio.Event) -> int:
    flags = service.flags
    async with service.host() as host, host.serving():
        report = _Report(flags)
        with redacting(host):
            await host.prepare()
            config = AppConfig(host, _checked(host, file))
            driver = await driver_for(service, host, origin_of(config.program.file))
            options = host.options
            if config.cli and (approver := TerminalApprover.if_present(host.caller, host.settings)):
                options = replace(options, approver=_OnTheTerminal(host, config.cli, approver))
            app = App(host, driver, config, report.ended, options=options, no_auth=no_auth)
            async with app.running(service.drain_secs):
                await driver.forget_old_schedules()
                await _until_over(app, stopping)
        left = [run.info for run in app.waiting.runs()]
        if stopping.is_set():
            if left:
                err(f"Stopped. {count(len(left), 'run')} will go on after a restart.")
            return 0
        for info in left:
            if info.mode != AppMessage.mode and info.status != "running":
                report.parked(info.session, info.status)
        return report.exit_code


async def _until_over(app: App, stopping: asyncio.Event) -> None:
    ways = [asyncio.create_task(app.finished()), asyncio.create_task(stopping.wait())]
    done, _ = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    for way in ways:
        way.cancel()
    done.pop().result()


def _checked(host: Host, file: Path) -> tree.Program:
    """Known by its real path, which tells one app from another. Warnings are shown."""
    source = host.secrets.redact(read_text(file))
    program, problems = check(source, str(file.resolve()), host.signatures())
    if any(problem.severity == "error" for problem in problems):
        raise InvalidProgram(render(problems, str(file), program.source))
    if problems:
        err(render(problems, str(file), program.source))
    if not has_events(program):
        raise UserError(f"{file} has no trigger and no channel; `flux flow run` runs a flow")
    return program


class _Report:
    """A report of failed and parked runs. The exit code is the first failure's, or else park's."""

    def __init__(self, flags: RunFlags) -> None:
        self._flags = flags
        self._failed = self._parked = 0

    @property
    def exit_code(self) -> int:
        return self._failed or self._parked

    def ended(self, outcome: Outcome) -> None:
        session = outcome.session
        if outcome.pending and session:
            # A question is told at the end, if by then no message has answered it.
            if outcome.status != "awaiting":
                self._flags.explain_park(session)
        elif outcome.status != "done":
            where = f"session {session} " if session else ""
            err(f"{where}{outcome.status}: {outcome.error or 'it was stopped'}", "red")
            self._failed = self._failed or (3 if outcome.status == "denied" else 1)

    def parked(self, session: str, status: str) -> None:
        self._parked = self._parked or EXIT_CODES[status]
        if status == "awaiting":
            self._flags.explain_park(session)


class _OnTheTerminal:
    """An approver for the cli channel's runs only, since no input is read while those go on."""

    def __init__(self, host: Host, channel: str, approver: Approver) -> None:
        self._store, self._channel = host.store, channel
        self._approver, self._keyboard = approver, asyncio.Lock()

    async def review(self, request: Request) -> Review | None:
        cause = self._store.opened(request.session, 1).cause
        if cause is None or cause.channel != self._channel:
            return None
        async with self._keyboard:
            return await self._approver.review(request)


def resume_in_app(flags: RunFlags, opened: Opened, start: Callable[[Host], Run]) -> int:
    """Execute the run, and those that it leads to. Its channels send, but do not listen."""
    report = _Report(flags)

    async def run_to_end() -> tuple[Run, Outcome]:
        async with flags.host(default_model=flags.model) as host:
            with redacting(host):
                await host.prepare()
                config = rebuilt(host, opened.file, opened.source, opened.personas)
                driver = Driver(host, origin_of(opened.file))
                options = replace(host.options, caller=opened.caller)
                app = App(host, driver, config, report.ended, options=options)
                run = start(host)
            try:
                outcome = await run.execute()
                await app.settled()
            except asyncio.CancelledError:
                await app.pool.close(0)
                outcome = run.outcome()
            return run, outcome

    with redirect_stdout(sys.stderr) if flags.as_json else nullcontext():
        run, outcome = asyncio.run(run_to_end())
    is_shown = isinstance(run.kind, AppTurn) and run.kind.cause.conversation == TERMINAL
    return flags.report(run, outcome, outcome.result if is_shown else None)
