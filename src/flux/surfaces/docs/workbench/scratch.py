"""The folder that runs work in. It starts as the fixtures, and only guarded IO changes it."""

import shutil
import tomllib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from flux.exceptions import UserError
from flux.values import Json, Object

_LONGEST_SHOWN = 200_000
_BY_TYPE: Object = {"String": "", "Number": 3, "Bool": False, "List": []}


@cache
def _fixtures() -> Object:
    return tomllib.loads((files(__package__) / "fixtures.toml").read_text("utf-8"))


def default_input(flow: str, name: str, type: str) -> Json:
    inputs = _fixtures()["inputs"]
    return inputs.get(f"{flow}.{name}", inputs.get(name, _BY_TYPE.get(type)))


def restore(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    for path, text in _fixtures()["files"].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())


def listing(folder: Path) -> list[Object]:
    fixtures, found = _fixtures()["files"], []
    for path, content in _contents(folder).items():
        is_same = path in fixtures and content == fixtures[path].encode()
        state = "fixture" if is_same else "changed" if path in fixtures else "new"
        found.append({"path": path, "size": len(content), "state": state})
    return found


def text_of(folder: Path, path: str) -> str:
    """The path is looked up among those that are there, so it cannot lead elsewhere."""
    if (content := _contents(folder).get(path)) is None:
        raise UserError(f"the scratch folder has no file {path}")
    text = content.decode(errors="replace")
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


def _contents(folder: Path) -> dict[str, bytes]:
    found = {}
    for file in sorted(folder.rglob("*")):
        with suppress(IsADirectoryError, FileNotFoundError):  # A run may have just moved it.
            found[str(file.relative_to(folder))] = file.read_bytes()
    return found
