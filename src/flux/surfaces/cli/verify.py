"""`flux verify`: checks a store against its seals, and a session or an export against a head."""

from pathlib import Path

import click
import msgspec

from flux.exceptions import JournalError, UserError
from flux.journal.stores.verification import Verdict
from flux.present.terminal import err, one_line, out, out_json
from flux.secrets.registry import Secrets
from flux.surfaces.cli.audit import audit, summary
from flux.surfaces.cli.completion import session_ids
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.surfaces.report.public_chain import Broken, Chain, lines_of
from flux.values import count


@click.command()
@click.argument("session", required=False, shell_complete=session_ids)
@click.option("--head", "prints_head", is_flag=True, help="Print the session's head, to publish.")
@click.option("--against", metavar="HEAD", help="Also check it against a head printed earlier.")
@click.option(
    "--export",
    "file",
    type=click.Path(dir_okay=False, exists=True, path_type=Path),
    help="Check this exported .jsonl against the head. It needs no store and no key.",
)
@click.option("--rotate-key", is_flag=True, help="Add a key, which makes the seals from now on.")
@click.option(
    "--replace-lost-key",
    is_flag=True,
    help="Rotate without the store's key. The store as a whole will never verify again.",
)
@json_flag
@context_options
def verify(
    context: CliContext,
    session: str | None,
    prints_head: bool,
    against: str | None,
    file: Path | None,
    rotate_key: bool,
    replace_lost_key: bool,
    as_json: bool,
) -> int:
    """Check that no record of a session, or of the store, was changed, removed, added or moved."""
    wants_chain = prints_head or against is not None
    if rotate_key or replace_lost_key:
        if session is not None or file or wants_chain or as_json:
            raise UserError("a new key is for the whole store, and goes with no other option")
        if not replace_lost_key:
            # From the wrong home, this would lock out every machine that has the right key.
            context.existing_store.check_key()
        context.existing_store.rotate_key(context.caller)
        err(f"added a key to {context.store.keys.file}; copy the file to each machine of the store")
        return 0
    if file and (against is None or session is not None or prints_head):
        raise UserError("--export takes --against HEAD, and no session")
    if wants_chain and not file and session is None:
        raise UserError("a head is of one session; name it")
    verdict, chain, head = Verdict(), None, None
    try:
        if file:
            with file.open(encoding="utf-8-sig", errors="replace") as lines:
                chain = Chain.of_export(lines)
        elif session is None:
            context.checks_seals = False
            verdict = context.existing_store.verify()
        else:
            runs, verdict = audit(context, session)
            if wants_chain and not verdict.problems:
                stored = [context.store.records(info.session, info.run) for info in runs]
                chain = Chain(lines_of(stored, Secrets()))
                head = chain.head()
        covered = chain.check(against) if chain and against is not None else None
    except (Broken, JournalError) as error:
        verdict.problems.append(str(error))
        covered = head = None
    if as_json:
        extra = {"head": head, "covered": covered and covered[0], "later": covered and covered[1]}
        out_json({"verified": not verdict.problems} | msgspec.to_builtins(verdict) | extra)
    else:
        _print(verdict, head if prints_head else None, covered)
    return 1 if verdict.problems else 0


def _print(verdict: Verdict, head: str | None, covered: tuple[int, int] | None) -> None:
    for problem in verdict.problems:
        err(one_line(f"NOT VERIFIED: {problem}"), "red")
    say = err if head else out  # A head is alone on the output, for a script to publish.
    if verdict.records and not verdict.problems:
        say(summary(verdict))
    elif not (verdict.problems or covered):
        say("verified: the store has no sessions")
    if covered:
        later = f"; it says nothing of {count(covered[1], 'later record')}" if covered[1] else ""
        say(f"the head matches {count(covered[0], 'record')}{later}")
    if head:
        out(head)
