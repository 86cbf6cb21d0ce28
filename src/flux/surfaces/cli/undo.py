"""`flux undo`."""

import click

from flux.host.undo import run_to_undo, start_undo
from flux.surfaces.cli.completion import session_argument
from flux.surfaces.cli.run_flags import RunCommand, RunFlags, run_options


@click.command(cls=RunCommand)
@session_argument
@click.option("--run", "number", type=click.IntRange(1), help="Undo this run, and not the last.")
@run_options
def undo(flags: RunFlags, session: str, number: int | None) -> int:
    """Restore the files that a session's last run changed.

    A file that has changed since is left alone, and effects that cannot be undone are listed.
    """
    target = run_to_undo(flags.context.session(session), number)
    flags.use_workspace_of(target, can_move=False)
    return flags.run(lambda host: start_undo(host, target))
