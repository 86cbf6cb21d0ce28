"""`flux sessions`, `flux show` and `flux approvals`: views over the store, which change nothing."""

from itertools import groupby

import click

from flux.exceptions import UserError
from flux.journal import records as r
from flux.journal import views
from flux.journal.journal import unanswered
from flux.surfaces.cli import phrases
from flux.surfaces.cli.options import Place, json_flag, placed
from flux.surfaces.cli.requests import show_request
from flux.surfaces.cli.terminal import err, one_line, out, out_json, out_table
from flux.values import Object, excerpt, suggestion


@click.command()
@click.argument("text", default="")
@click.option("--here", is_flag=True, help="Only those of this workspace.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@json_flag
@placed
def sessions(place: Place, text: str, here: bool, limit: int, as_json: bool) -> None:
    """List sessions, the latest first. TEXT searches their prompts and flow names."""
    found = [list(runs) for _, runs in groupby(place.store.runs(), lambda info: info.session)]
    found = [
        runs
        for runs in found
        if any(text.casefold() in info.title.casefold() for info in runs)
        and (not here or runs[-1].workspace == str(place.workspace))
    ]
    found.sort(key=lambda runs: max(info.updated for info in runs), reverse=True)
    rows: list[Object] = [
        {
            "session": runs[0].session,
            "status": views.live_status(place.store, views.current(runs)),
            "title": runs[0].title,
            "runs": len(runs),
            "workspace": runs[-1].workspace,
            "started": runs[0].started,
            "updated": max(info.updated for info in runs),
        }
        for runs in found[:limit]
    ]
    if as_json:
        out_json(rows)
    elif rows:
        out_table(("SESSION", "STATUS", "UPDATED", "WORKSPACE", "TITLE"), [*map(_row, rows)])
    else:
        err("No sessions.")
    if len(found) > limit:
        err(f"{len(found) - limit} more; raise --limit to see them")


def _row(session: Object) -> tuple[str, ...]:
    updated, title = phrases.moment(session["updated"]), one_line(session["title"], 60)
    return session["session"], session["status"], updated, session["workspace"], title


@click.command()
@click.argument("session")
@click.option(
    "--kind", "kinds", multiple=True, help="Only records of this kind, such as model.call."
)
@json_flag
@placed
def show(place: Place, session: str, kinds: tuple[str, ...], as_json: bool) -> None:
    """Show a session's records, in order."""
    every = [
        (info.run, record)
        for info in place.session(session)
        for record in place.store.records(info.session, info.run)
    ]
    known = dict.fromkeys([*views.RECORD_KINDS, *(views.kind_of(record) for _, record in every)])
    for kind in kinds:
        if kind not in known:
            hint = suggestion(kind, known) or f"; the kinds are {', '.join(known)}"
            raise UserError(f"no record is of kind '{kind}'{hint}")
    chosen = [(run, record) for run, record in every if not kinds or views.kind_of(record) in kinds]
    if as_json:
        out_json([views.describe(record) | {"run": run} for run, record in chosen])
        return
    for run, record in chosen:
        step = f"{record.step}  " if hasattr(record, "step") else f"run {run}  "
        line = f"{phrases.moment(record.at, '%H:%M:%S')}  {views.kind_of(record):<13} {step}"
        out(one_line(line + _summary(record)), "bold" if isinstance(record, r.Opened) else None)


def _summary(record: r.Record) -> str:
    match record:
        case r.Opened():
            model = f" with {record.model}" if record.model else ""
            title = excerpt(record.title)
            return f"{record.mode} {title} by {record.caller}{model} in {record.workspace}"
        case r.Resumed():
            return f"by {record.by} in {record.workspace}"
        case r.Closed():
            said = record.error or (record.result is not None and excerpt(record.result))
            return f"{record.status}: {said}" if said else record.status
        case r.Started():
            by = f", approved by {record.by}" if record.by else ""
            return f"{phrases.call(record.op, record.input)}  [{record.rule}{by}]"
        case r.Finished() if record.op == r.MODEL_CALL:
            return phrases.model_call(record)
        case r.Finished():
            called = record.op if record.input is None else phrases.call(record.op, record.input)
            return f"{called} → {phrases.result(record)}"
        case r.Asked(request=r.Approval(actions)) | r.Frozen(actions=actions):
            return "; ".join(phrases.call(action.op, action.input) for action in actions)
        case r.Receipt():
            return phrases.receipt(record)
        case r.Executed():
            return phrases.batch(record)
    fields = views.describe(record)
    return excerpt({key: fields[key] for key in fields if key not in ("kind", "at", "step")}, 200)


@click.command()
@json_flag
@placed
def approvals(place: Place, as_json: bool) -> None:
    """List all that waits for a person: approvals, questions and doubts."""
    waiting = [
        (info, asked)
        for info in sorted(place.store.runs(), key=lambda info: info.updated)
        if info.status not in r.ENDED
        for asked in unanswered(place.store.records(info.session, info.run))
    ]
    if as_json:
        out_json(
            [
                {"session": info.session, "run": info.run, "workspace": info.workspace}
                | views.describe_request(asked)
                for info, asked in waiting
            ]
        )
        return
    for info, asked in waiting:
        since = phrases.moment(asked.at)
        out(
            one_line(f"{info.session}  step {asked.step}  in {info.workspace}  since {since}"),
            "cyan",
        )
        show_request(asked.request, out)
        out("")
    err("Answer with `flux resume SESSION`." if waiting else "Nothing waits for a person.")
