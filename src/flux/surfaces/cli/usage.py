"""`flux usage`."""

from collections.abc import Iterator
from datetime import datetime

import click

from flux.journal.records import MODEL_CALL, Finished
from flux.journal.store import skipping_unverified
from flux.journal.stores.index import Query
from flux.journal.views.queries import paid_in_session
from flux.present.terminal import err, out_json, out_table
from flux.present.usage import grouped, summed, table
from flux.surfaces.cli.completion import session_ids
from flux.surfaces.cli.options import CliContext, context_options, json_flag


@click.command()
@click.argument("session", required=False, shell_complete=session_ids)
@click.option("--by", type=click.Choice(["model", "session", "day"]), default="model")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), help="From this day on.")
@json_flag
@context_options
def usage(
    context: CliContext, session: str | None, by: str, since: datetime | None, as_json: bool
) -> None:
    """Tokens and cost, of all sessions or of one."""
    prices = context.config().settings.prices
    calls = [
        (name, call)
        for name, call in _calls(context, session)
        if since is None or call.at >= since.timestamp() * 1000
    ]
    rows = grouped(calls, by, prices)
    if as_json:
        out_json(rows)
    elif not rows:
        err("No model has been called.")
    else:
        total = {by: "total"} | summed([call for _, call in calls], prices)
        out_table(*table([*rows, total] if len(rows) > 1 else rows, by))
        if unpriced := total["unpriced"]:
            why = "its server reported no usage, or it needs a price under [prices]"
            err(f"The cost of {', '.join(unpriced)} is unknown: {why}.", "yellow")


def _calls(context: CliContext, session: str | None) -> Iterator[tuple[str, Finished]]:
    store = context.existing_store
    chosen = (
        store.search(Query(op=MODEL_CALL))
        if session is None
        else {context.session(session)[0].session}
    )
    for name in chosen:
        with skipping_unverified():
            runs = [store.records(info.session, info.run) for info in store.runs(name)]
            yield from ((name, call) for call in paid_in_session(runs))
