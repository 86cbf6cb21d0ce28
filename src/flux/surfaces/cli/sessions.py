"""`flux sessions`: finds sessions through the store's index, and prunes the old ones."""

import re
from typing import Any, get_args

import click

from flux.exceptions import UserError
from flux.journal.records import Status, now_ms
from flux.journal.stores.index import Query
from flux.journal.undo_secrets import place_undo_secrets
from flux.present import summaries
from flux.present.sessions import session_rows
from flux.present.terminal import err, one_line, out, out_json, out_table
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import Object, count

_STATUSES = (*get_args(Status), "running")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class _Sessions(click.Command):
    """`prune` is a command only as the first word, so that it can also be searched for."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: object,
    ) -> click.Context:
        if args[:1] == ["prune"]:
            return prune.make_context(f"{info_name} prune", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_quoted = "--" in args
        rest = super().parse_args(ctx, args)
        if ctx.params.get("text") == "prune" and not is_quoted:
            ctx.fail("to prune, put `prune` before the options; to search for it, put `--` first")
        return rest


@click.command(cls=_Sessions)
@click.argument("text", default="")
@click.option("--status", "statuses", type=click.Choice(_STATUSES), multiple=True)
@click.option("--op", metavar="OP", help="Only those that called this, such as write or 'git_*'.")
@click.option("--path", metavar="PATH", help="Only those that touched this file, folder or glob.")
@click.option("--here", is_flag=True, help="Only those of this workspace.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@json_flag
@context_options
def sessions(context: CliContext, here: bool, limit: int, as_json: bool, **filters: Any) -> None:
    """List sessions, the latest first. TEXT searches their prompts, answers and flow names.

    `flux sessions prune` removes old ones, and `flux sessions -- prune` searches for that word.
    """
    statuses, query = filters.pop("statuses"), Query(**filters)
    if "" in (query.op, query.path):
        raise UserError("--op and --path each need a name or a pattern")
    matching = context.existing_store.search(query)
    found = [
        row
        for row in session_rows(context.store, str(context.workspace) if here else None)
        if row["session"] in matching and (not statuses or row["status"] in statuses)
    ]
    rows = found[:limit]
    if as_json:
        out_json(rows)
    elif rows:
        out_table(("SESSION", "STATUS", "UPDATED", "WORKSPACE", "TITLE"), [*map(_row, rows)])
    else:
        err("No session matches." if statuses or any(filters.values()) else "No sessions.")
    if len(found) > limit:
        err(f"{len(found) - limit} more; raise --limit to see them")


def _row(session: Object) -> tuple[str, ...]:
    updated, title = summaries.moment(session["updated"]), one_line(session["title"], 60)
    return session["session"], session["status"], updated, session["workspace"], title


@click.command()
@click.option(
    "--older-than", "age", default="30d", show_default=True, help="As in 12h or 2w; 0 means all."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_flag
@context_options
def prune(context: CliContext, age: str, dry_run: bool, as_json: bool) -> None:
    """Remove finished sessions, and free their space. Parked, interrupted and live ones stay."""
    age_ms = _milliseconds(age)
    # With no age, even a session that a clock set ahead has dated goes.
    pruned = context.existing_store.prune(
        now_ms() - age_ms if age_ms else 2**63 - 1, dry_run=dry_run
    )
    if context.store_url and not dry_run:  # A SQLite store removes the secrets beside it itself.
        place_undo_secrets(context.store, context.home)
    if as_json:
        out_json(pruned)
        return
    removed, freed = count(len(pruned.sessions), "session"), summaries.size(pruned.freed)
    if not pruned.sessions and age_ms:
        out(f"No finished session is older than {age}; `--older-than 0` takes all of them.")
    elif not pruned.sessions:
        out("There is no finished session to remove.")
    elif dry_run:
        out(f"Would remove {removed}, and free about {freed}.")
    else:
        out(f"Removed {removed}, and freed {freed}.")
    if pruned.unfinished:
        out(f"Kept {count(pruned.unfinished, 'session')} with a parked, interrupted or live run.")


def _milliseconds(age: str) -> int:
    if age == "0":
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,9})([smhdw])", age)):
        raise UserError(
            f"--older-than takes 0, or a whole number and one of {', '.join(_SECONDS)},"
            f" as in 30d; not '{one_line(age, 40)}'"
        )
    return int(found[1]) * _SECONDS[found[2]] * 1000
