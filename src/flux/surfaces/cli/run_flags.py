"""The flags, the host and the printed outcome of the commands that start runs."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.modes import Mode
from flux.envelope.services import Event
from flux.exceptions import FluxError, UserError
from flux.host.answers import HOW_TO_ANSWER, runs_of
from flux.host.cancel import CANCELLED, after_clean_up, start_clean_up
from flux.host.host import Host
from flux.host.kinds import Turn, kind_of
from flux.host.options import EFFORTS, MAX_MODEL_CALLS
from flux.host.run import Outcome, Run
from flux.journal.cancel import record_cancel
from flux.journal.records import ENDED, Remote
from flux.journal.store import RunInfo
from flux.lang.semantics import from_json
from flux.loop.user_notes import checks_of
from flux.models.names import GPT
from flux.present import terminal
from flux.present.requests import open_requests, show_request
from flux.surfaces.cli.completion import model_option
from flux.surfaces.cli.options import (
    CliContext,
    Handler,
    allow_flag,
    context_options,
    json_flag,
    mode_flag,
)
from flux.surfaces.cli.progress import Progress
from flux.surfaces.cli.requests import TerminalApprover
from flux.system.base import System
from flux.system.remote import TOKEN_VARIABLE
from flux.values import to_text

if TYPE_CHECKING:
    from flux.services.served_agent import ServedAgent

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
workspace_option = click.option("--workspace", type=_FOLDER, help="Move the run to this folder.")
effort_flag = click.option(
    "--effort",
    type=click.Choice(EFFORTS, case_sensitive=False),
    help="How hard the model should think.",
)
max_model_calls_flag = click.option(
    "--max-model-calls", type=click.IntRange(1, 100_000), default=MAX_MODEL_CALLS, show_default=True
)
jsonl_flag = click.option("--jsonl", "as_jsonl", is_flag=True, help="Print a JSON line per event.")
image_flag = click.option(
    "--image", "images", type=_FILE, multiple=True, help="Send this image with the prompt."
)

Start: TypeAlias = Callable[[Host], Run | Awaitable[Run]]

EXIT_CODES = {
    "done": 0,
    "failed": 1,
    "invalid": 2,
    "denied": 3,
    "awaiting": 4,
    "awaiting_approval": 4,
    "in_doubt": 5,
    "cancelled": 130,
}


class RunFlags(Struct):
    """The flags of a command that starts a run."""

    context: CliContext
    model: str | None
    mode: Mode | None
    yes: bool
    allow: tuple[str, ...]
    no_sandbox: bool
    sandbox_network: bool
    remote: str | None
    remote_ca: str | None
    add_dirs: tuple[Path, ...] = ()
    reads_repository: bool = True
    as_json: bool = False
    as_jsonl: bool = False
    show_loop: bool = False
    agent: "ServedAgent | None" = None

    async def register_agent(self, host: Host) -> str | None:
        """The name that the host then knows the Python agent by, if one was given."""
        return await self.agent.register(host, self.model) if self.agent else None

    def use_remote_of(self, info: RunInfo) -> None:
        """Go on where that run's effects landed, unless --remote names another system."""
        opened = self.context.store.opened(info.session, info.run)
        # One that has become a link would add a folder that nobody chose.
        kept = (it for it in map(Path, opened.added_folders) if it.is_dir() and it.resolve() == it)
        self.add_dirs = (*kept, *self.add_dirs)
        if opened.remote and not self.remote:
            self.remote, self.remote_ca = opened.remote.url, self.remote_ca or opened.remote.ca

    def use_workspace_of(
        self, info: RunInfo, workspace: Path | None = None, *, can_move: bool = True
    ) -> None:
        """Work where that run did, or in the workspace that it is moved to."""
        needs_none = self.agent and self.context.store.opened(info.session, info.run).portable
        usual = self.context.workspace if needs_none else Path(info.workspace)
        self.context.workspace = workspace or usual
        if not self.context.workspace.is_dir():
            hint = "; name another with --workspace" if can_move else ""
            raise UserError(f"its workspace {info.workspace} is gone{hint}")
        self.reads_repository = self.context.store.opened(info.session, info.run).reads_repository
        self.use_remote_of(info)

    def run(self, start: Start) -> int:
        """Start a run, execute it, print its outcome, and give the exit code."""
        if self.as_json and self.as_jsonl:
            raise UserError("give --json or --jsonl, not both")
        streams = not (self.as_json or self.as_jsonl)
        progress = Progress(show_loop=self.show_loop, streams=streams, as_jsonl=self.as_jsonl)
        run, outcome = asyncio.run(_run_to_end(self.host(progress.show), start, progress))
        progress.end_line()
        return self.report(run, outcome, progress.streamed)

    def report(self, run: Run, outcome: Outcome, shown: str | None) -> int:
        """Print the outcome, and how to go on if the run has parked. Gives the exit code."""
        is_turn = isinstance(run.kind, Turn)
        if outcome.status == "done" and "output_schema" in checks_of(run.journal.opened):
            if self.as_json or self.as_jsonl:
                outcome = replace(outcome, result=from_json(outcome.result))
            else:
                outcome = replace(outcome, result=terminal.escaped_json(from_json(outcome.result)))
        code = print_outcome(
            outcome, as_json=self.as_json, as_jsonl=self.as_jsonl, is_turn=is_turn, shown=shown
        )
        if outcome.pending:
            self.explain_park(run.journal.session, run.journal.run)
        return code

    def host(
        self,
        listener: Callable[[Event], None] = lambda event: None,
        *,
        is_attended: bool = True,
        default_model: str | None = None,
    ) -> Host:
        context = self.context
        config = context.config(self.allow)
        sandbox = config.settings.sandbox
        sandbox = replace(sandbox, network=sandbox.network or self.sandbox_network)
        settings = replace(config.settings, sandbox=sandbox, no_sandbox=self.no_sandbox)
        return Host.configured(
            context.workspace,
            system=self._remote_system(),
            remote=Remote(self.remote, self.remote_ca) if self.remote else None,
            store=context.store,
            config=replace(config, settings=settings),
            caller=context.caller,
            approver=TerminalApprover.if_present(context.caller, settings) if is_attended else None,
            model=default_model,
            assume_yes=self.yes,
            mode=self.mode,
            listener=listener,
            read_repository=self.reads_repository and is_attended and not self.agent,
            add_dirs=self.add_dirs,
        )

    def _remote_system(self) -> System | None:
        if self.remote is None:
            if self.remote_ca:
                raise UserError("--remote-ca goes with --remote")
            return None
        from flux.system.remote.client import RemoteSystem

        if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
            raise UserError(f"set {TOKEN_VARIABLE} to the token of {self.remote}")
        return RemoteSystem(self.remote, token, self.remote_ca)

    def session_args(self, session: str) -> str:
        """The words that name it in another command."""
        folder = self.context.store_folder
        session += f" {shlex.join(self.agent.flags)}" if self.agent else ""
        if self.context.store_url:
            return f"{session} --store {shlex.quote(getattr(self.context.store, 'name', ''))}"
        return session + f" --store {shlex.quote(str(folder))}" * (folder != self.context.home)

    def explain_park(self, session: str, run: int | None = None) -> None:
        """Show what that run, or else the whole session, waits for, and how to answer it."""
        store, named = self.context.store, self.session_args(session)
        runs = runs_of(store, session)
        for info in runs:
            if info.status in ENDED or run not in (None, info.run):
                continue
            for number, asked in open_requests(store.records(session, info.run)).items():
                show_request(asked.request, terminal.err)
                # Naming it keeps a command that is run twice from answering the next request.
                which = f"--run {info.run} --request {number}"
                command = f"flux resume {named} {which} {HOW_TO_ANSWER[type(asked.request)]}"
                is_conversation = type(kind_of(store.opened(session, info.run))) is Turn
                if is_conversation and info.status == "awaiting" and info is runs[-1]:
                    command = f'flux run --session {named} "your answer"'
                terminal.err(f"Parked. To go on: {command}", "yellow")


def print_outcome(
    outcome: Outcome,
    *,
    as_json: bool,
    is_turn: bool,
    shown: str | None = None,
    as_jsonl: bool = False,
) -> int:
    """Print how a run went, but for a result that has been `shown`, and give the exit code."""
    if as_json or as_jsonl:
        _print_json(outcome, as_jsonl)
    elif outcome.result is not None and outcome.result != shown:
        text = to_text(outcome.result)
        # A model's words are made safe even for a pipe, which often ends at a terminal.
        terminal.out_result(terminal.escape_control(text) if is_turn else text)
    if outcome.error:
        terminal.err(f"{outcome.status}: {outcome.error}", "red")
    elif outcome.status == "cancelled":
        terminal.err("\ncancelled", "yellow")
    return EXIT_CODES[outcome.status]


def _print_json(outcome: Outcome, as_jsonl: bool) -> None:
    if as_jsonl:
        from flux.present.jsonl import result_line

        terminal.out_json(result_line(outcome))
    else:
        terminal.out_json(outcome)


@contextmanager
def redacting(host: Host) -> Iterator[None]:
    """An error from outside a run has not been through the envelope, and may hold a secret."""
    try:
        yield
    except FluxError as error:
        raise UserError(host.secrets.redact(str(error))) from None


async def _run_to_end(host: Host, start: Start, progress: Progress) -> tuple[Run, Outcome]:
    async def clean_up(session: str, number: int) -> None:
        if due := record_cancel(host.store, session, number, host.caller, CANCELLED):
            run = start_clean_up(host, due)
            progress.follow(run.journal)
            await run.execute()

    async with host:
        with redacting(host):
            await host.prepare()
            run: Run = await after_clean_up(partial(start, host), clean_up)
        progress.follow(run.journal)
        try:
            return run, await run.execute()
        except asyncio.CancelledError:
            return run, run.outcome()


class RunCommand(click.Command):
    """A command that starts a run. With `--json` it prints its object even if nothing could run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json, as_jsonl = "--json" in args, "--jsonl" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json or as_jsonl:
                _print_json(Outcome(None, "invalid", error=error.format_message()), as_jsonl)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FluxError as error:
            as_jsonl = ctx.params.get("as_jsonl", False)
            if ctx.params["as_json"] or as_jsonl:
                _print_json(Outcome(None, "invalid", error=str(error)), as_jsonl)
            raise


def run_options(handler: Handler) -> Handler:
    """Give the command the flags of `RunFlags`, and its handler their values."""
    show_loop = click.option("--show-loop", is_flag=True, help="Print a line for each model call.")
    return show_loop(json_flag(host_options(handler)))


def host_options(handler: Handler) -> Handler:
    """As `run_options`, but for the flags that say how a run is printed."""

    @model_option(help=f"Such as sonnet, openai/{GPT}, or mock to stay offline.")
    @mode_flag
    @click.option("-y", "--yes", is_flag=True, help="Approve what asks, and confine commands.")
    @allow_flag
    @click.option("--no-sandbox", is_flag=True, help="Run commands unconfined under --yes.")
    @click.option("--sandbox-network", is_flag=True, help="Give the sandbox the network.")
    @click.option("--add-dir", "add_dirs", type=_FOLDER, multiple=True, help="Work here too.")
    @click.option("--remote", metavar="URL", help="Have effects land on a `flux system serve`.")
    @click.option("--remote-ca", type=_FILE, help="The certificates that vouch for it.")
    @context_options
    @wraps(handler)
    def command(context: CliContext, **options: Any) -> Any:
        given = {name: options.pop(name) for name in RunFlags.__struct_fields__ if name in options}
        return handler(RunFlags(context, **given), **options)

    return command
