"""`flux sessions`: finds sessions through the store's index, deletes them, and prunes old ones."""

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
from flux.surfaces.cli.completion import operation_names
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import Object, count

_STATUSES = (*get_args(Status), "running")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class _Sessions(click.Command):
    """A subcommand is one only as the first word, so that its name can also be searched for."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: object,
    ) -> click.Context:
        if args and (command := _SUBCOMMANDS.get(args[0])):
            return command.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_quoted = "--" in args
        rest = super().parse_args(ctx, args)
        if (word := ctx.params.get("text")) in _SUBCOMMANDS and not is_quoted:
            ctx.fail(
                f"to {word}, put `{word}` before the options; to search for it, put `--` first"
            )
        return rest


@click.command(cls=_Sessions)
@click.argument("text", default="")
@click.option("--status", "statuses", type=click.Choice(_STATUSES), multiple=True)
@click.option(
    "--op",
    metavar="OP",
    shell_complete=operation_names,
    help="Only those that called this, such as write or 'git_*'.",
)
@click.option("--path", metavar="PATH", help="Only those that touched this file, folder or glob.")
@click.option("--here", is_flag=True, help="Only those of this workspace.")
@click.option("--of", metavar="CALLER", help="Only those that this caller began.")
@click.option("--deleted", is_flag=True, help="List who deleted which session, and when.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@json_flag
@context_options
def sessions(
    context: CliContext, here: bool, deleted: bool, limit: int, as_json: bool, **filters: Any
) -> None:
    """List sessions, the latest first. TEXT searches their prompts, answers and flow names.

    `flux sessions delete` erases some, and `flux sessions prune` the old ones. To search for
    either word, put `--` before it.
    """
    if deleted:
        if here or any(filters.values()):
            raise UserError("--deleted takes no filter, since nothing else of a session is kept")
        _list_deletions(context, limit, as_json)
        return
    statuses, caller, query = filters.pop("statuses"), filters.pop("of"), Query(**filters)
    if "" in (query.op, query.path):
        raise UserError("--op and --path each need a name or a pattern")
    matching = context.existing_store.search(query)
    if caller is not None:
        matching &= set(_sessions_of(context, caller))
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
        err(
            "No session matches." if statuses or caller or any(filters.values()) else "No sessions."
        )
    if len(found) > limit:
        err(f"{len(found) - limit} more; raise --limit to see them")


def _row(session: Object) -> tuple[str, ...]:
    updated, title = summaries.moment(session["updated"]), one_line(session["title"], 60)
    status = session["status"] + " (set aside)" * session["set_aside"]
    return session["session"], status, updated, session["workspace"], title


def _sessions_of(context: CliContext, caller: str) -> list[str]:
    if not caller.strip():
        raise UserError("--of needs a caller's name")
    return [info.session for info in context.existing_store.runs_of(caller) if info.run == 1]


def _list_deletions(context: CliContext, limit: int, as_json: bool) -> None:
    found = context.existing_store.deletions()[::-1]
    if as_json:
        out_json(
            [
                {
                    "session": it.session,
                    "runs": it.run,
                    "by": it.caller,
                    "at": it.at,
                    "reason": it.reason,
                }
                for it in found[:limit]
            ]
        )
    elif found:
        rows: list[tuple[str, ...]] = [
            (it.session, summaries.moment(it.at), one_line(it.caller), it.reason)
            for it in found[:limit]
        ]
        out_table(("SESSION", "WHEN", "BY", "HOW"), rows)
    else:
        err("No session has been deleted.")
    if len(found) > limit:
        err(f"{len(found) - limit} more; raise --limit to see them")


@click.command()
@click.argument("session", required=False)
@click.option("--of", metavar="CALLER", help="Every session that this caller began.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_flag
@context_options
def delete(
    context: CliContext, session: str | None, of: str | None, dry_run: bool, as_json: bool
) -> None:
    """Erase a session for good, or all of a caller's. Only who did so, and when, is kept."""
    from flux.host import deletion

    if (session is None) == (of is None):
        raise UserError("give a session, or --of CALLER")
    store, forks = context.existing_store, []
    if not dry_run:
        store.delete((), context.caller)  # This finishes an erasure that was cut short.
        place_undo_secrets(store, context.home)
    if session is None:
        chosen = _sessions_of(context, of or "")
    else:
        chosen = [context.session(session)[0].session]
    if not dry_run:
        forks = deletion.delete(store, context.home, chosen, context.caller)
    if as_json:
        out_json({"sessions": chosen, "forks": forks})
    elif chosen:
        verb = "Would delete" if dry_run else "Deleted"
        out(f"{verb} {count(len(chosen), 'session')}: {', '.join(chosen)}")
    else:
        out(one_line(f"{of} has no session."))
    if forks:
        err(f"These forks still hold copies, until you delete them: {', '.join(forks)}", "yellow")


@click.command()
@click.option(
    "--older-than", "age", default="30d", show_default=True, help="As in 12h or 2w; 0 means all."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_flag
@context_options
def prune(context: CliContext, age: str, dry_run: bool, as_json: bool) -> None:
    """Remove finished sessions, and free their space. Parked, interrupted and live ones stay."""
    from flux.host import deletion

    age_ms, store = _milliseconds(age), context.existing_store
    # With no age, even a session that a clock set ahead has dated goes.
    before = now_ms() - age_ms if age_ms else 2**63 - 1
    if dry_run:
        pruned = store.prune(before, dry_run=True)
    else:
        place_undo_secrets(store, context.home)
        pruned = deletion.prune(store, context.home, before, context.caller)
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


_SUBCOMMANDS = {"prune": prune, "delete": delete}


def _milliseconds(age: str) -> int:
    if age == "0":
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,9})([smhdw])", age)):
        raise UserError(
            f"--older-than takes 0, or a whole number and one of {', '.join(_SECONDS)},"
            f" as in 30d; not '{one_line(age, 40)}'"
        )
    return int(found[1]) * _SECONDS[found[2]] * 1000
