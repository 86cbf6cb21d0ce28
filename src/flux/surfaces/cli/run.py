"""`flux run`, `flux resume` and `flux cancel`."""

import select
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
from msgspec.structs import replace

from flux.envelope.recovery import Settled
from flux.envelope.validation import check_schema
from flux.exceptions import InvalidValue, UserError
from flux.host.answers import NO_VALUE, Answer, Value, answer_of, run_to_cancel, unfinished
from flux.host.cancel import CANCELLED, start_clean_up
from flux.host.host import Host
from flux.host.kinds import AppRun, kind_of
from flux.host.preview import check_skills
from flux.host.run import Run, outcome_of
from flux.journal.cancel import cancel_unfinished, record_cancel
from flux.journal.store import RunInfo
from flux.journal.views.queries import current
from flux.lang.semantics import from_json
from flux.media import File
from flux.present.requests import TURN_WITHDRAWN, open_requests
from flux.present.terminal import err, has_piped_input, out_json
from flux.settings.file_io import LARGEST, read_text
from flux.surfaces.cli import LAUNCHED_MS
from flux.surfaces.cli.agent_flags import agent_options
from flux.surfaces.cli.completion import session_argument, session_option
from flux.surfaces.cli.context import skill_option
from flux.surfaces.cli.options import chosen_runs, continued, json_option, max_cost_flag
from flux.surfaces.cli.run_flags import (
    EXIT_CODES,
    RunCommand,
    RunFlags,
    effort_flag,
    image_flag,
    jsonl_flag,
    max_model_calls_flag,
    run_options,
    workspace_option,
)
from flux.values import Object


@click.command(cls=RunCommand)
@click.argument("prompt", nargs=-1)
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue the latest session here.")
@session_option(help="Continue this session.")
@click.option("--loop", type=click.Path(path_type=Path), help="Drive the turn with this flow.")
@click.option("--check", metavar="COMMAND", help="Go on until this passes, or else exit 1.")
@click.option(
    "--output-schema", type=click.Path(path_type=Path), help="The answer is JSON that fits this."
)
@image_flag
@jsonl_flag
@max_model_calls_flag
@max_cost_flag
@effort_flag
@skill_option
@agent_options
@run_options
def run(
    flags: RunFlags,
    prompt: tuple[str, ...],
    latest: bool,
    session: str | None,
    loop: Path | None,
    skills: tuple[str, ...],
    check: str | None,
    output_schema: Path | None,
    images: tuple[str, ...],
    **options: Any,
) -> int:
    """Run one turn of the agent. Piped input is added to the prompt.

    In a session that is parked on a question, the prompt is the answer.
    """
    session = continued(latest, session)
    runs = [] if session is None else flags.context.session(session)
    message = "\n\n".join(filter(None, [" ".join(prompt), _piped_input()]))
    if not message.strip():
        raise UserError('give a prompt, as in: flux run "explain this repository"')
    checks, parts = _checks(check, output_schema), [File.read(path) for path in images]
    if checks and loop:
        raise UserError("--check and --output-schema go with the built-in loop, not with --loop")
    if runs and runs[-1].status == "awaiting":
        given = {"skill": skills, "image": images, "check": check, "output-schema": output_schema}
        if flag := next(filter(given.get, given), None):
            raise UserError(f"that session waits for an answer; give --{flag} with a later prompt")
        return _resume(flags, runs[-1], Value(message, is_typed=True))
    if runs:
        flags.use_remote_of(runs[-1])

    async def start(host: Host) -> Run:
        if skills:
            await check_skills(host, skills)
        chosen = replace(host.options, agent=await flags.register_agent(host), **options)
        started = host.start_turn(
            message,
            session=runs[0].session if runs else None,
            model=None if flags.agent else flags.model,
            loop=host.load(read_text(loop), str(loop)) if loop else None,
            options=await host.screen_input(message, chosen),
            skills=skills,
            parts=parts,
            checks=checks,
        )
        if started.journal.opened.withdrew:
            err(TURN_WITHDRAWN, "yellow")
        return started

    return flags.run(start)


@click.command(cls=RunCommand)
@session_argument
@click.option("--value", metavar="JSON", help="Answer a question.")
@click.option("--approve", is_flag=True, help="Approve what waits for approval.")
@click.option("--deny", is_flag=True, help="Refuse it.")
@click.option("--reason", help="Why it is refused; the model is told.")
@click.option("--resolve", type=click.Choice(get_args(Settled)), help="Settle a doubt.")
@click.option("--request", type=int, help="Which of the run's requests the answer is for.")
@click.option("--step", help="The request's step, as --json and `show` name it.")
@click.option("--run", "number", type=int, help="Which run of the session the answer is for.")
@workspace_option
@jsonl_flag
@agent_options
@run_options
def resume(
    flags: RunFlags,
    session: str,
    value: str | None,
    approve: bool,
    deny: bool,
    reason: str | None,
    resolve: Settled | None,
    request: int | None,
    step: str | None,
    number: int | None,
    workspace: Path | None,
) -> int:
    """Go on with a session that is parked or was interrupted."""
    given = approve + deny + (value is not None) + (resolve is not None)
    if given > 1 or (not given and (step or reason or request is not None)):
        raise UserError("give one answer: --value, --approve, --deny or --resolve")
    if request is not None and step is not None:
        raise UserError("give --request or --step, not both")
    answer = answer_of(
        flags.context.caller,
        approve=approve if approve or deny else None,
        reason=reason,
        value=NO_VALUE if value is None else json_option("--value", value),
        resolve=resolve,
    )
    info = current(chosen_runs(flags.context.session(session), number))
    if answer:
        info = unfinished(flags.context.store, info.session, step, number)
    if request is not None:
        waiting = open_requests(flags.context.store.records(info.session, info.run))
        if request not in waiting:
            raise UserError(
                f"request {request} of run {info.run} waits for no answer;"
                " `flux approvals` lists those that do"
            )
        step = waiting[request].step
    return _resume(flags, info, answer, step, workspace)


@click.command(cls=RunCommand)
@session_argument
@click.option("--run", "number", type=int, help="Which run, when several are unfinished.")
@click.option("--now", is_flag=True, help="Skip its `finally` blocks.")
@run_options
def cancel(flags: RunFlags, session: str, number: int | None, now: bool) -> int:
    """End for good a run that is parked or was interrupted, after its `finally` blocks."""
    store, session = flags.context.store, flags.context.session(session)[0].session
    number = run_to_cancel(store, session, number).run
    if now:
        cancel_unfinished(store, session, number, flags.context.caller, CANCELLED)
    if due := record_cancel(store, session, number, flags.context.caller, CANCELLED):
        if not Path(due.workspace).is_dir():
            raise UserError(f"its workspace {due.workspace} is gone; skip its clean-up with --now")
        code = _continue(flags, due, lambda host: start_clean_up(host, due))
        return 0 if code == EXIT_CODES["cancelled"] else code
    if flags.as_json:
        out_json(outcome_of(session, number, store.records(session, number)))
    err(f"Run {number} of {session} is cancelled.")
    return 0


def _resume(
    flags: RunFlags,
    info: RunInfo,
    answer: Answer | None,
    step: str | None = None,
    workspace: Path | None = None,
) -> int:
    def start(host: Host) -> Run:
        return host.resume(info, answer, step=step, model=flags.model, given_at=LAUNCHED_MS)

    async def start_with_agent(host: Host) -> Run:
        await flags.register_agent(host)
        return host.resume(info, answer, step=step, given_at=LAUNCHED_MS)

    if flags.agent and flags.context.store.opened(info.session, info.run).agent:
        flags.use_workspace_of(info, workspace)
        return flags.run(start_with_agent)

    return _continue(flags, info, start, workspace)


def _continue(
    flags: RunFlags, info: RunInfo, start: Callable[[Host], Run], workspace: Path | None = None
) -> int:
    flags.use_workspace_of(info, workspace)
    opened = flags.context.store.opened(info.session, info.run)
    if isinstance(kind_of(opened), AppRun):
        from flux.surfaces.cli.apps import resume_in_app

        return resume_in_app(flags, opened, start)
    return flags.run(start)


def _checks(command: str | None, schema_file: Path | None) -> Object:
    checks: Object = {}
    if command is not None:
        if not command.strip():  # As from a variable that is not set. It must not count as a pass.
            raise UserError("--check needs a command")
        checks["check"] = command
    if schema_file is not None:
        try:
            schema = checks["output_schema"] = from_json(read_text(schema_file))
            if not isinstance(schema, dict):
                raise InvalidValue("a JSON Schema is an object")
            check_schema(schema)
        except InvalidValue as error:
            raise UserError(f"{schema_file}: {error}") from None
    return checks


def _piped_input() -> str:
    if not has_piped_input():
        return ""
    if not select.select([sys.stdin], [], [], 2)[0]:
        err("waiting for piped input; add </dev/null if there is none", "dim")
    data = sys.stdin.buffer.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise UserError("the piped input is larger than 8 MiB, the limit for a prompt")
    return data.decode("utf-8-sig", errors="replace")
