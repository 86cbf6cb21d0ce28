"""The files that people hand to Flux itself: flows and configuration."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flux.exceptions import UserError

if TYPE_CHECKING:
    from flux.system.files import Entry

LARGEST = 8 * 1024 * 1024


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
        if len(data) > LARGEST:
            raise UserError(f"{path} is larger than 8 MiB, the limit for a source file")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def replace_text(file: Path, text: str) -> None:
    """Write a file whole or not at all, for its owner only."""
    from flux.system.atomic_write import replacing

    with _entry(file) as entry, replacing(entry, text.encode(), None, 0o600):
        pass


def rewrite_text(file: Path, text: str) -> None:
    """Change a person's file whole or not at all, keeping its owner, mode and attributes."""
    from flux.system.atomic_write import replacing
    from flux.system.locks import locked

    with _entry(file.resolve()) as entry, locked(entry):
        status = entry.file_status()
        if status and status.st_nlink > 1:
            raise UserError(f"cannot write {file}: it would be split from its other hard links")
        with replacing(entry, text.encode(), status):
            pass


@contextmanager
def _entry(file: Path) -> Iterator["Entry"]:
    from flux.system.files import Entry

    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(file.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield Entry(folder, file.name, str(file))
        finally:
            os.close(folder)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
