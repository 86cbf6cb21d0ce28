"""A definition is refused with its problems, or compiles to Flux that passes the check."""

import re
from collections.abc import Iterator
from pathlib import Path

from flux.built_in import WITH_SHELL
from flux.host.entrypoints import signatures
from flux.lang.check import load
from flux_connectors.building.artifacts import compiled
from flux_connectors.loading import FaultyDefinition, read, shipped

_OPERATIONS = signatures(WITH_SHELL)
_FILE = Path(".fuzz/definition.toml")


def seeds() -> Iterator[bytes]:
    for file in shipped():
        yield file.read_bytes()
        # With one operation, it is many times quicker to try.
        head, *parts = re.split(rb"(?m)^(?=\[\[operations]])", file.read_bytes())
        yield from (head + part for part in parts)


def run(data: bytes) -> None:
    _FILE.write_bytes(data)
    try:
        loaded = read(_FILE)
    except FaultyDefinition:
        return
    for name, content in compiled({loaded.provider.id: loaded}).items():
        if name.endswith(".flux"):
            load(content.decode(), name, _OPERATIONS)
