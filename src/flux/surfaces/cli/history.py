"""`flux show` and `flux approvals`: views over the store, which change nothing."""

import click

from flux.exceptions import UserError
from flux.journal import records as r
from flux.journal.store import RunInfo, Store, skipping_unverified
from flux.journal.views import queries
from flux.journal.views.by_step import step_of
from flux.present import summaries
from flux.present.requests import open_requests, show_request
from flux.present.terminal import err, one_line, out, out_json
from flux.present.timeline import Filter, Timeline
from flux.surfaces.cli.audit import audited
from flux.surfaces.cli.completion import session_argument
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import count, suggestion

_STEPS_SUGGESTED_FROM = 2000


@click.command()
@session_argument
@click.option("--kind", "kinds", multiple=True, help="Only records of this kind, as model.call.")
@click.option("--op", "ops", multiple=True, help="Only calls of this, such as write or 'git_*'.")
@click.option("--step", help="Only this step and those under it, with whole inputs and values.")
@click.option("--run", "number", type=int, help="Only this run of the session.")
@click.option("--errors", is_flag=True, help="Only what failed, was refused or is in doubt.")
@click.option("--all", "everything", is_flag=True, help="Add the bookkeeping records.")
@json_flag
@context_options
def show(
    context: CliContext,
    session: str,
    kinds: tuple[str, ...],
    ops: tuple[str, ...],
    step: str | None,
    number: int | None,
    errors: bool,
    everything: bool,
    as_json: bool,
) -> None:
    """Show what happened in a session, a line for each step."""
    wanted = Filter(kinds, ops, step and step.rstrip("/"), errors)
    with audited(context, session) as (runs, _):
        _show(context.store, runs, number, wanted, everything=everything, as_json=as_json)


def _show(
    store: Store,
    runs: list[RunInfo],
    number: int | None,
    wanted: Filter,
    *,
    everything: bool,
    as_json: bool,
) -> None:
    if number is not None and not 1 <= number <= len(runs):
        raise UserError(f"there is no run {number}: the session has {count(len(runs), 'run')}")
    timelines = [
        Timeline(info.run, queries.live_status(store, info), store.records(info.session, info.run))
        for info in runs
        if number in (None, info.run)
    ]
    _check(wanted, [record for timeline in timelines for record in timeline.records])
    if as_json:
        out_json(
            [
                queries.describe(record) | {"run": timeline.number}
                for timeline in timelines
                for record in timeline.select(wanted)
            ]
        )
        return
    lines = [line for run in timelines for line in run.lines(wanted, everything=everything)]
    for text, colour in lines:
        out(text, colour)
    if not lines:
        err("No record matches.")


def _check(wanted: Filter, records: list[r.Record]) -> None:
    """A misspelt kind or step must not pass for one that nothing happened to."""
    known = dict.fromkeys([*queries.RECORD_KINDS, *map(queries.kind_of, records)])
    for kind in wanted.kinds:
        if kind not in known:
            hint = suggestion(kind, known) or f"; the kinds are {', '.join(known)}"
            raise UserError(f"no record is of kind '{kind}'{hint}")
    steps = [step for step in map(step_of, records) if step]
    if wanted.step and not any(f"{step}/".startswith(f"{wanted.step}/") for step in steps):
        hint = suggestion(wanted.step, steps[:_STEPS_SUGGESTED_FROM])
        raise UserError(f"there is no step '{wanted.step}'{hint}")


@click.command()
@json_flag
@context_options
def approvals(context: CliContext, as_json: bool) -> None:
    """List all that waits for a person: approvals, questions and doubts."""
    waiting = []
    for info in sorted(context.existing_store.unfinished(), key=lambda info: info.updated):
        with skipping_unverified():
            requests = open_requests(context.store.records(info.session, info.run))
            waiting += [(info, number, asked) for number, asked in requests.items()]
    if as_json:
        out_json(
            [
                {"session": info.session, "run": info.run, "workspace": info.workspace}
                | queries.describe_request(asked)
                for info, _, asked in waiting
            ]
        )
        return
    for info, number, asked in waiting:
        which, since = f"run {info.run}  request {number}", summaries.moment(asked.at)
        out(one_line(f"{info.session}  {which}  in {info.workspace}  since {since}"), "cyan")
        show_request(asked.request, out)
        out("")
    how = (
        "Answer with `flux resume SESSION --run N --request N` and --approve, --deny, --value or"
        " --resolve; for a Python program's agent, with `Runner.resume`. `flux cancel` ends a run."
    )
    err(how if waiting else "Nothing waits for a person.")
