"""`flux connectors`. Every definition is read and compiled before anything is written."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from flux.exceptions import UserError
from flux.present.terminal import err, one_line, out
from flux.values import count, hash_bytes, suggestion

if TYPE_CHECKING:
    from flux_connectors.loading import Loaded

_sources = click.argument("sources", metavar="[FILE]...", nargs=-1)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group()
def connectors() -> None:
    """Compile provider definitions.

    A FILE is a definition, a folder of them, or the name of one that Flux ships. With none,
    all the shipped ones are meant.
    """


@connectors.command()
@_sources
def check(sources: tuple[str, ...]) -> None:
    """Report every problem in these definitions."""
    from flux_connectors.building.artifacts import compiled

    definitions = _read(sources)
    compiled(definitions)
    for name, each in definitions.items():
        provider = each.provider
        out(
            f"{name}: {count(len(provider.operations), 'operation')}, "
            f"{count(len(provider.events), 'event')}, {count(len(provider.channels), 'channel')}"
        )


@connectors.command()
@_sources
@click.option("-o", "--out", "folder", type=_FOLDER, required=True, help="Where to write.")
def build(sources: tuple[str, ...], folder: Path) -> None:
    """Write the modules, manifests, catalogue, tool pack and lock.

    What an earlier build wrote there, and this one does not, is removed.
    """
    from flux_connectors.building.artifacts import compiled
    from flux_connectors.building.output import write

    done = write(folder, compiled(_read(sources)))
    for name, how in done.items():
        out(one_line(f"{'removed' if how == 'stale' else 'wrote'} {folder / name}"))
    if not done:
        err(f"{folder} is up to date")


@connectors.command()
@_sources
@click.option("-o", "--out", "folder", type=_FOLDER, default=".", help="What to compare with.")
def diff(sources: tuple[str, ...], folder: Path) -> int:
    """List what a build would change, and exit 1 if there is any.

    With no FILE, a folder that was not built from all the shipped ones is compared with its lock.
    """
    from flux_connectors.building.artifacts import LOCK, compiled
    from flux_connectors.building.output import differences, read_lock

    lock = None if sources else read_lock(folder)
    if lock and lock.providers.keys() != _shipped().keys():
        err(f"Comparing with {folder / LOCK} alone. Name the definitions to compare with them.")
        wanted = lock.hashes()
    else:
        wanted = {name: hash_bytes(content) for name, content in compiled(_read(sources)).items()}
    found = differences(folder, wanted)
    for name, how in found.items():
        out(one_line(f"{how} {folder / name}"))
    if not found:
        err(f"{folder} is up to date")
    return int(bool(found))


def _read(sources: tuple[str, ...]) -> dict[str, Loaded]:
    from flux_connectors.loading import FaultyDefinition, read_all

    try:
        definitions = read_all(dict.fromkeys(map(_path, sources or _shipped())))
    except FaultyDefinition as faulty:
        for problem in faulty.problems:
            err(one_line(f"error: {problem}"), "red")
        raise click.exceptions.Exit(2) from None
    for each in definitions.values():
        for warning in each.warnings:
            err(one_line(f"warning: {warning}"), "yellow")
    return definitions


def _shipped() -> dict[str, Path]:
    from flux_connectors.loading import shipped

    return {file.stem: file for file in shipped()}


def _path(source: str) -> Path:
    """A bare name is the shipped provider's, whatever lies here: `./github` is the folder."""
    known = _shipped()
    if source.isalnum() and source.lower() not in known and not Path(source).exists():
        hint = suggestion(source, known) or f"; those are {', '.join(known)}"
        raise UserError(f"'{source}' is neither a file nor a shipped provider{hint}")
    return known.get(source.lower(), Path(source))
