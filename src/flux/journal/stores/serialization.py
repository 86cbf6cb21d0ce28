"""Records as rows: JSON, with each large value left out and stored once, by its hash.

Their positions are listed beside the JSON and not marked inside it, so that no value of a
user's can be mistaken for a reference.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from flux.changes import AppendChange
from flux.journal.records import Opened, Record, Started
from flux.values import Json, hash_bytes, to_json

LARGE = 1024
_DEEPEST = 5
_WIDEST = 200

Packed: TypeAlias = tuple[str, str | None, dict[str, str]]
"""A record's JSON, its references, and the strings that they refer to."""
_Reference: TypeAlias = tuple[list[str | int], str, bool]
"""A path into the record, a hash, and whether what is stored under it is JSON or plain text."""
_record = msgspec.json.Decoder(Record)
_references = msgspec.json.Decoder(list[_Reference])


class _Wrapper(msgspec.Struct):
    """A struct around a record: msgspec caches its analysis of a struct, but not of a union."""

    record: Record


class Damaged(Exception):
    """What was read from a store is not what Flux wrote there."""


def pack(record: Record) -> Packed:
    match record:
        # What follows from an append's input is not stored a second time.
        case Started(changes=[AppendChange() as append]) if append == _implied(record, append):
            path = "" if append.path == record.input.get("path") else append.path
            record = replace(record, changes=(AppendChange(path, append.offset),))
    references: list[_Reference] = []
    strings: dict[str, str] = {}
    if isinstance(record, Opened) and len(record.catalogue) >= LARGE:
        name = _catalogue_hash(record.catalogue)
        strings[name] = record.catalogue
        references.append((["catalogue"], name, False))
        record = replace(record, catalogue=None)
    body = to_json(record)
    if len(body) < LARGE:
        return body, to_json(references) if references else None, strings
    # A file is stored once, however long the conversation that holds it.
    widest = len(body) if '"media_type":' in body else _WIDEST

    def lift(holder: Json, path: list[str | int]) -> None:
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            # Only the top of a record is searched, which keeps a huge value quick to store.
            if (
                isinstance(value, dict | list)
                and len(path) < _DEEPEST
                and len(value) <= (widest if key == "messages" else _WIDEST)
            ):
                lift(value, [*path, key])
            # Lists and objects go only as whole fields.
            text = value if isinstance(value, str) else "" if path else to_json(value)
            if len(text) >= LARGE:
                name = hash_bytes(text.encode())
                strings[name], holder[key] = text, None
                references.append(([*path, key], name, text is not value))

    tree = msgspec.json.decode(body)
    lift(tree, [])
    return (to_json(tree), to_json(references), strings) if references else (body, None, {})


def unpack(body: bytes, references: bytes | None, fetch: Callable[[str], str]) -> Record:
    try:
        record = _record.decode(body) if references is None else _fill(body, references, fetch)
    except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
        raise Damaged(f"a record does not decode ({error})") from error
    match record:
        case Started(changes=[AppendChange(added="") as append]):
            return replace(record, changes=(_implied(record, append),))
    return record


def as_stored(opened: Opened) -> Opened:
    """The record as a store would give it back, sharing nothing that its maker could change."""
    copy = _record.decode(msgspec.json.encode(replace(opened, catalogue="")))
    assert isinstance(copy, Opened)
    return replace(copy, catalogue=opened.catalogue)


def hashes_in(references: bytes) -> list[str]:
    """The hashes of the large values that a record refers to."""
    try:
        return [name for _, name, _ in _references.decode(references)]
    except ValueError as error:
        raise Damaged(f"a record does not decode ({error})") from error


@lru_cache(maxsize=8)
def _catalogue_hash(catalogue: str) -> str:
    """A host's runs all begin with the same catalogue, which is most of their first record."""
    return hash_bytes(catalogue.encode())


def _implied(started: Started, append: AppendChange) -> AppendChange:
    path, content = str(started.input.get("path")), str(started.input.get("content")).encode()
    return AppendChange(append.path or path, append.offset, len(content), hash_bytes(content))


def _fill(body: bytes, references: bytes, fetch: Callable[[str], str]) -> Record:
    tree = msgspec.json.decode(body)
    for (*path, last), name, is_json in reversed(_references.decode(references)):
        holder = tree
        for key in path:
            holder = holder[key]
        holder[last] = msgspec.json.decode(fetch(name)) if is_json else fetch(name)
    return msgspec.convert({"record": tree}, _Wrapper).record
