"""The site as a folder. Only a file that is still as we wrote it is ever replaced or removed."""

from pathlib import Path
from typing import Annotated

from msgspec import DecodeError, Meta, json

from flux.exceptions import UserError
from flux.surfaces.docs.site import Files
from flux.values import hash_bytes

_RECORD = ".flux-docs.json"
_Digests = dict[str, Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]]
"""Never a word that `_digest` has for what is not ours."""


def write(files: Files, folder: Path) -> None:
    """If anything is in the way, nothing is written."""
    folder = folder.resolve()
    earlier = _recorded(folder / _RECORD)
    made = {path: make() for path, make in files.items()}
    digests = {path: hash_bytes(data) for path, data in made.items()}
    for path, digest in digests.items():
        if _digest(folder / path) not in ("absent", digest, earlier.get(path)):
            raise _in_the_way(folder / path)
    for path, data in made.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    for path in earlier.keys() - made.keys():
        if (folder / path).is_relative_to(folder) and _digest(folder / path) == earlier[path]:
            (folder / path).unlink(missing_ok=True)
    (folder / _RECORD).write_bytes(json.encode(digests))


def _recorded(record: Path) -> dict[str, str]:
    if _digest(record) == "foreign":
        raise _in_the_way(record)
    try:
        return json.decode(record.read_bytes(), type=_Digests) if record.exists() else {}
    except DecodeError:
        raise _in_the_way(record) from None


def _digest(file: Path) -> str:
    """We write no links, so what lies behind one is not ours."""
    if file.resolve() != file or file.is_dir() or file.parent.is_file():
        return "foreign"
    return hash_bytes(file.read_bytes()) if file.exists() else "absent"


def _in_the_way(file: Path) -> UserError:
    return UserError(
        f"{file} is not as `flux docs` wrote it, so nothing was written; "
        "move it, or give --out another folder"
    )
