"""The check of a session's seals that `show`, `replay`, `export` and `verify` begin with."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from flux.exceptions import UserError
from flux.journal.store import RunInfo
from flux.journal.stores.verification import Verdict
from flux.present.terminal import err, one_line
from flux.surfaces.cli.options import CliContext
from flux.values import count


def audit(context: CliContext, name: str) -> tuple[list[RunInfo], Verdict]:
    """A session's runs and the verdict on them. From then on, records that failed can be read."""
    context.checks_seals = False
    store = context.existing_store
    try:
        runs = context.session(name)
    except UserError:
        if not (verdict := store.verify(name.lower())).problems:
            raise
        return [], verdict
    verdict = store.verify(runs[0].session)
    store.checked = not verdict.problems
    return runs, verdict


@contextmanager
def audited(context: CliContext, name: str) -> Iterator[tuple[list[RunInfo], Verdict]]:
    """As `audit`. The problems are printed last, where they are seen, and the exit code is 1."""
    runs, verdict = audit(context, name)
    try:
        yield runs, verdict
    except Exception:
        if not verdict.problems:  # Otherwise they explain it: the records may be anything.
            raise
    for problem in verdict.problems:
        err(one_line(f"NOT VERIFIED: {problem}"), "red")
    if verdict.problems:
        raise click.exceptions.Exit(1)
    if verdict.unsealed:
        err(unsealed_note(verdict), "dim")


def unsealed_note(verdict: Verdict) -> str:
    return (
        f"unsealed: {count(verdict.unsealed, 'record')} from before the store had seals,"
        " in which a change made before its migration would not show"
    )


def summary(verdict: Verdict) -> str:
    """The verdict in one line."""
    if verdict.problems:
        return f"NOT VERIFIED: {verdict.problems[0]}"
    verified = f"verified: {count(verdict.records, 'record')} in {count(verdict.runs, 'run')}"
    return f"{verified}; {unsealed_note(verdict)}" if verdict.unsealed else verified
