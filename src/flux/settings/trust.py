"""The project configs that the user trusts. Trust covers one text at one path."""

from pathlib import Path

from flux.settings.file_io import read_text, replace_text
from flux.values import hash_bytes


def is_trusted(home: Path, workspace: Path, text: str) -> bool:
    file = _file(home, workspace)
    return file.is_file() and read_text(file) == _entry(workspace, text)


def trust(home: Path, workspace: Path, text: str) -> None:
    replace_text(_file(home, workspace), _entry(workspace, text))


def revoke(home: Path, workspace: Path) -> None:
    _file(home, workspace).unlink(missing_ok=True)


def _file(home: Path, workspace: Path) -> Path:
    return home / "trusted" / hash_bytes(bytes(workspace))


def _entry(workspace: Path, text: str) -> str:
    return f"{hash_bytes(text.encode())}  {workspace}\n"
