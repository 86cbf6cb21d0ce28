"""Selection of OpenAPI operations. The patch must select each one and state its direction."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from flux.exceptions import InvalidValue
from flux.values import Object, hash_bytes
from flux_connectors.definition import DEFAULT, Operation, fields_of
from flux_connectors.loading.documents import OPENAPI_MIB, bytes_of
from flux_connectors.loading.file_schema import DefinitionFile, Override, Patch, Selection, Spec
from flux_connectors.loading.openapi import Document, Endpoint, has_hash
from flux_connectors.loading.patches import corrected
from flux_connectors.loading.problems import Report, entry_key
from flux_connectors.loading.validation.scope import services_of

T = TypeVar("T")

_OF_A_READ = {"risk": "low", "idempotency": "idempotent"}
_OVERRIDDEN = set(Operation.__struct_fields__) - {"service", "params"}
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+")


class _Candidate(Struct, eq=False):
    """An operation of a spec, and what the patch says of it."""

    service: str
    document: Document
    endpoint: Endpoint
    selections: list[Selection] = []
    stated: Object = {}
    override: Override | None = None


def selected(written: DefinitionFile, folder: Path, report: Report) -> list[tuple[str, Operation]]:
    """The operations with their keys, in the specs' order."""
    specs, patch = _keyed("spec", written.spec), written.patch or Patch()
    if not specs:
        if written.patch:
            report.problem("patch", "there is no [spec] to select from")
        return []
    documents = [_open(key, spec, written, folder, report) for key, spec in specs]
    if None in documents:
        report.partial = True
        return []
    candidates = [
        _Candidate(spec.service, document, endpoint)
        for (_, spec), document in zip(specs, filter(None, documents), strict=True)
        for endpoint in document.endpoints
    ]
    if not (patch.select or patch.operations):
        report.warn("spec", "it has no effect until [patch] selects operations from it")
    faults = len(report.problems)
    _assign(patch, candidates, report)
    found = []
    for each in candidates:
        is_deferred = (it := each.override) and (it.defer is not False or it.omit is True)
        if (each.selections or each.override) and not is_deferred:
            key = entry_key("patch.operations", each.endpoint.id or each.endpoint.path, 0)
            if operation := _operation(key, each, patch, written, report):
                found.append((key, operation))
    if len(report.problems) > faults:
        report.partial = True
    return found


def _keyed(key: str, given: T | tuple[T, ...]) -> list[tuple[str, T]]:
    if isinstance(given, tuple):
        return [(f"{key}[{index}]", each) for index, each in enumerate(given)]
    return [(key, given)]


def _open(
    key: str, spec: Spec, written: DefinitionFile, folder: Path, report: Report
) -> Document | None:
    report.resolves(f"{key}.service", spec.service, services_of(written), "service")
    try:
        if "://" in spec.path:
            raise InvalidValue("nothing is fetched; save the file, and give its path")
        # A project keeps its definitions in one folder and often its specs in the next.
        paths = (folder / spec.path, folder / ".." / spec.path)
        path = next((each for each in paths if os.path.exists(each)), paths[0])
        data = bytes_of(path, OPENAPI_MIB)
        if spec.sha256 is not None and not has_hash(data, spec.sha256):
            report.problem(f"{key}.sha256", f"{spec.path} has changed: it is {hash_bytes(data)}")
        return Document(path, data)
    except InvalidValue as error:
        report.problem(f"{key}.path", f"{spec.path}: {error}")
        return None


def _assign(patch: Patch, candidates: list[_Candidate], report: Report) -> None:
    """Gives each part of the patch to the operations that it speaks of."""
    named: dict[str | None, dict[str, list[_Candidate]]] = {None: {}}
    for each in candidates:
        for service in (None, each.service):
            named.setdefault(service, {}).setdefault(each.endpoint.id or "", []).append(each)

    def find(key: str, service: str | None, name: str) -> list[_Candidate]:
        known = named.get(service, {})
        kind = f"{service} operation" if service not in (None, DEFAULT) else "operation"
        return known[name] if report.resolves(key, name, known, f"{kind} with the id") else []

    for key, selection in _keyed("patch.select", patch.select):
        matched = [each for each in candidates if _matches(selection, each)]
        if not matched:
            report.problem(key, "its service, path_prefix and methods match no operation")
        for each in matched:
            each.selections.append(selection)
    for key, service, name, direction in _by_operation("patch.directions", patch.directions):
        for each in find(key, service, name):
            each.stated["direction"] = direction
    for key, service, name, pinned in _by_operation("patch.naming.pin", patch.naming.pin):
        for each in find(key, service, name):
            each.stated["id"] = pinned
    for index, override in enumerate(patch.operations):
        key = entry_key("patch.operations", override.select, index)
        matched = find(f"{key}.select", override.service, override.select)
        if len(matched) > 1:
            report.problem(f"{key}.select", "several operations have this id; give `service`")
        for each in matched[:1]:
            if each.override:
                report.problem(f"{key}.select", "this operation is patched twice")
            stated = each.stated.get("direction", override.direction)
            if override.direction not in (None, stated):
                report.problem(f"{key}.direction", f"patch.directions says that it is a {stated}")
            each.override = override


def _by_operation(
    key: str, table: Mapping[str, str | Mapping[str, str]]
) -> Iterator[tuple[str, str | None, str, str]]:
    for outer, value in table.items():
        if isinstance(value, str):
            yield f"{key}.{outer}", None, outer, value
        else:
            yield from ((f"{key}.{outer}.{name}", outer, name, it) for name, it in value.items())


def _matches(selection: Selection, candidate: _Candidate) -> bool:
    """A prefix ends where a name does, so that `/pets` leaves `/petshops` alone."""
    path, prefix = candidate.endpoint.path, selection.path_prefix.rstrip("/")
    return (
        selection.service in (None, candidate.service)
        and (not selection.methods or candidate.endpoint.method in selection.methods)
        and path.startswith(prefix)
        and path[len(prefix) :][:1] in "/.:"
    )


def _operation(
    key: str, candidate: _Candidate, patch: Patch, written: DefinitionFile, report: Report
) -> Operation | None:
    endpoint, override = candidate.endpoint, candidate.override
    if endpoint.id is None:
        report.warn(key, f"{endpoint.method} is left out: it has no operationId")
        return None
    try:
        described = candidate.document.describe(endpoint)
    except InvalidValue as error:
        report.problem(key, str(error))
        return None
    words = [patch.naming.prefix.rstrip("-"), *map(str.lower, _WORD.findall(endpoint.id))]
    keys: Object = {
        "id": "-".join(filter(None, words)),
        **fields_of(endpoint, "method", "path"),
        **fields_of(described, "description", "response_schema"),
    }
    for selection in sorted(
        candidate.selections, key=lambda s: (len(s.path_prefix), bool(s.methods))
    ):
        keys |= _stated(selection)
    keys |= candidate.stated
    if override:
        keys |= _stated(override) | ({"id": override.rename} if override.rename else {})
    try:
        params = corrected(key, described, override, written, candidate.service, report)
    except InvalidValue as obstacle:
        # One upload under a prefix should not cost the operations beside it.
        (report.problem if override else report.warn)(key, f"it cannot be compiled: {obstacle}")
        return None
    if "direction" not in keys:
        where = f"patch.directions.{candidate.service}.{endpoint.id}"
        report.problem(where, "it is required, as read or write: a method does not tell which")
        return None
    keys = _OF_A_READ | keys if keys["direction"] == "read" else keys
    missing = [name for name in _OF_A_READ if name not in keys]
    for name in missing:
        report.problem(f"{key}.{name}", "a write must state it, here or in patch.select")
    return None if missing else Operation(**keys, service=candidate.service, params=params)


def _stated(table: Selection | Override) -> Object:
    return {key: it for key, it in asdict(table).items() if key in _OVERRIDDEN and it is not None}
