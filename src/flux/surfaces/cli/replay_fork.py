"""`flux replay` and `flux fork`."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from flux.auth.accounts import Accounts
from flux.exceptions import Divergence
from flux.host import fork as forks
from flux.host import replay as replays
from flux.host.answers import Value
from flux.host.host import Host
from flux.host.run import Outcome, Run
from flux.journal.journal import is_under
from flux.journal.records import Finished, Opened
from flux.journal.store import RunInfo
from flux.journal.views.forking import steps_of
from flux.present import summaries
from flux.present.terminal import err
from flux.settings.config import load_config
from flux.settings.file_io import read_text
from flux.surfaces.cli.audit import audit, summary, unsealed_note
from flux.surfaces.cli.completion import session_argument
from flux.surfaces.cli.options import (
    CliContext,
    chosen_runs,
    context_options,
    json_flag,
    json_option,
)
from flux.surfaces.cli.run_flags import (
    RunCommand,
    RunFlags,
    print_outcome,
    run_options,
    workspace_option,
)
from flux.values import count

_MOST_LISTED = 10

run_option = click.option("--run", "number", type=int, help="Which of the session's runs.")
edit_option = click.option(
    "--edit", type=click.Path(path_type=Path), metavar="FILE", help="Use this source instead."
)


@click.command(cls=RunCommand)
@session_argument
@run_option
@edit_option
@json_flag
@context_options
def replay(
    context: CliContext, session: str, number: int | None, edit: Path | None, as_json: bool
) -> int:
    """Run a session again from its record: offline, with no key and no effect.

    With --edit, it tells whether new source would have made the last run's very steps.
    """
    every, verdict = audit(context, session)
    if verdict.problems:
        refused = Outcome(every[0].session if every else session, "failed", error=summary(verdict))
        return print_outcome(refused, as_json=as_json, is_turn=False)
    if verdict.unsealed:
        err(unsealed_note(verdict), "dim")
    runs = chosen_runs(every, number)
    shown = [info for info in runs if info.mode != "undo"] or runs
    secrets = Accounts(load_config(context.home, context.workspace), os.environ).secrets
    for info in shown[-1:] if edit else runs:
        records = context.store.records(info.session, info.run)
        if edit and isinstance(records[0], Opened):
            records[0] = replace(records[0], file=str(edit), source=read_text(edit))
        try:
            replayed = asyncio.run(replays.replay(info.session, records, secrets, info.run))
        except Divergence as error:
            outcome = Outcome(info.session, "failed", error=secrets.redact(str(error)))
            break
        if info is shown[-1]:
            outcome = replayed
        served = count(sum(isinstance(record, Finished) for record in records), "step")
        err(f"run {info.run}: {served} served; {replayed.status}, as recorded", "dim")
    return print_outcome(outcome, as_json=as_json, is_turn=shown[-1].mode == "turn")


@click.command(cls=RunCommand)
@session_argument
@click.option("--at", "step", metavar="STEP", help="The first step to be live, as `show` names it.")
@click.option("--inject", metavar="JSON", help="Give that step this result, and go on after it.")
@click.option("--prompt", help="Another prompt for the turn.")
@edit_option
@run_option
@workspace_option
@run_options
def fork(
    flags: RunFlags,
    session: str,
    step: str | None,
    inject: str | None,
    prompt: str | None,
    edit: Path | None,
    number: int | None,
    workspace: Path | None,
) -> int:
    """Start a new session that is served this one up to a step, and is live from there.

    Without --at, a turn starts over, and a flow goes on from where it failed.
    """
    value = None if inject is None else Value(json_option("--inject", inject))
    runs = chosen_runs(flags.context.session(session), number)
    parent = _parent(flags.context, [info for info in runs if info.mode != "undo"] or runs, step)
    flags.use_workspace_of(parent, workspace)

    async def start(host: Host) -> Run:
        program = host.load(read_text(edit), str(edit), parent.session) if edit else None
        change = forks.Change(step, value, prompt, flags.model, program)
        forked = await forks.fork(host, parent, change)
        err(f"forked as {forked.run.journal.session}", "dim")
        if effects := forked.left_behind:
            err(
                f"Not undone, and may be made again: {count(len(effects), 'later effect')}",
                "yellow",
            )
            for started in effects[:_MOST_LISTED]:
                err(f"  {summaries.call(started.op, started.input)}", "yellow")
        return forked.run

    return flags.run(start)


def _parent(context: CliContext, runs: Sequence[RunInfo], step: str | None) -> RunInfo:
    """The latest run that has the step, or else the latest."""
    for info in reversed(runs) if step else ():
        steps = steps_of(context.store.records(info.session, info.run))
        if any(is_under(record.step, step or "") for record in steps):
            return info
    return runs[-1]
