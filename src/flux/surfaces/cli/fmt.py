"""`flux flow fmt`. A file is replaced whole or not at all, and a bad one stops no other."""

from pathlib import Path

import click

from flux.built_in import WITH_SHELL
from flux.exceptions import UserError
from flux.host.entrypoints import signatures
from flux.lang.diagnostics import InvalidProgram
from flux.present.terminal import err
from flux.settings.file_io import read_text, rewrite_text
from flux.surfaces.cli.options import CliContext
from flux.surfaces.cli.sources import flux_files, paths_argument, secrets_at


@click.command()
@paths_argument
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a file would change.")
def fmt(paths: tuple[Path, ...], check: bool) -> int:
    """Rewrite these files, and those in these folders, in canonical form."""
    from flux.lang.formatting import format_source

    operations = signatures(WITH_SHELL)
    failed = changed = False
    for file in dict.fromkeys(flux_files(paths)):
        try:
            text = format_source(read_text(file), str(file), operations)
            if not file.is_file():
                raise UserError(f"cannot format {file} in place: it is not a regular file")
            if text.encode() == file.read_bytes():
                continue
            if not check:
                rewrite_text(file, text)
            err(f"would format {file}" if check else f"formatted {file}")
            changed = True
        except UserError as error:
            err(_masked(error) if isinstance(error, InvalidProgram) else f"error: {error}", "red")
            failed = True
    return 2 if failed else int(check and changed)


def _masked(error: InvalidProgram) -> str:
    """The problems quote the source, which may hold a secret. A long line is cut at an ellipsis."""
    context = CliContext(None, None)
    secrets, (text, *rest) = secrets_at(context, context.config()), str(error).split("…")
    for piece in rest:
        text = "…".join(secrets.redact_cut(text, piece))
    return str(secrets.redact(text))
