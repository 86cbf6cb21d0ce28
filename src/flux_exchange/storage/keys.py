"""The key file: one hex key on each line. The first encrypts, and the others only decrypt."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from flux.exceptions import ConfigurationError
from flux.system.files import Entry
from flux_exchange.storage.private import check_private, locked, write_private

ID_BYTES = 8


def new_key() -> bytes:
    return os.urandom(32)


def id_of(key: bytes) -> bytes:
    return sha256(b"flux exchange key id" + key).digest()[:ID_BYTES]


def read_keys(file: Path) -> list[bytes]:
    check_private(file)
    if not file.exists():
        raise ConfigurationError(
            f"there is no key file {file}; restore it or, for a new database, "
            "make one with `flux exchange key new`"
        )
    lines = file.read_text("utf-8-sig", "replace").split()
    if not lines or not all(re.fullmatch(r"[0-9a-fA-F]{64}", line) for line in lines):
        raise ConfigurationError(f"{file} is not a key file: each line must be 64 hex digits")
    return [bytes.fromhex(line) for line in lines]


def write_keys(file: Entry, keys: Iterable[bytes]) -> None:
    write_private(file, "".join(f"{key.hex()}\n" for key in keys).encode())


def make_key_file(file: Path) -> bool:
    """False if there is one already, which is left as it is."""
    with locked(file) as entry:
        if is_new := not file.exists():
            write_keys(entry, [new_key()])
    return is_new
