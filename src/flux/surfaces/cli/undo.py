"""`flux undo`."""

from pathlib import Path

import click

from flux.exceptions import UserError
from flux.host.undo import run_to_undo, start_undo
from flux.surfaces.cli.completion import session_ids
from flux.surfaces.cli.run_flags import RunFlags, WorkCommand, run_options


@click.command(cls=WorkCommand)
@click.argument("session", shell_complete=session_ids)
@click.option("--run", "number", type=click.IntRange(1), help="Undo this run, and not the last.")
@run_options
def undo(work: RunFlags, session: str, number: int | None) -> int:
    """Restore the files that a session's last run changed.

    A file that has changed since is left alone, and effects that cannot be undone are listed.
    """
    target = run_to_undo(work.place.session(session), number)
    work.place.workspace = Path(target.workspace)
    if not work.place.workspace.is_dir():
        raise UserError(f"its workspace {target.workspace} is gone")
    work.use_remote_of(target)
    return work.run(lambda host: start_undo(host, target))
