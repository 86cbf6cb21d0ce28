"""The loader of provider definitions. It returns a valid one, or reports all problems at once."""

import logging
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.values import hash_bytes
from flux_connectors.definition import Provider, fields_of
from flux_connectors.loading import validation
from flux_connectors.loading.documents import DEFINITION_MIB, bytes_of, from_toml, text_of
from flux_connectors.loading.problems import FaultyDefinition as FaultyDefinition
from flux_connectors.loading.problems import Problem as Problem
from flux_connectors.loading.problems import Report, entry_key
from flux_connectors.loading.schema_check import converted
from flux_connectors.loading.selection import selected

_log = logging.getLogger("flux.connectors")


class Loaded(Struct, frozen=True):
    provider: Provider
    warnings: tuple[Problem, ...]
    toml_sha256: str
    """Of the file without a BOM or CRLF."""


def load(path: Path) -> Provider:
    """The provider that a TOML file defines. Raises FaultyDefinition."""
    return read(path).provider


def read(path: Path) -> Loaded:
    report = Report(str(path))
    try:
        text = text_of(bytes_of(Path(path), DEFINITION_MIB))
        document = from_toml(text)
    except InvalidValue as error:
        raise FaultyDefinition([Problem(report.file, "", str(error))]) from None
    written = converted(document, report)
    if not (written.operations or written.spec):
        report.problem("operations", "a definition needs [[operations]] or a [spec]")
    if written.graphs is not None:
        report.warn("graphs", "it has no effect: write a flow instead")
    report.partial = not report.was_read("operations", "spec", "patch")
    inline = [
        (entry_key("operations", it.id, index), it) for index, it in enumerate(written.operations)
    ]
    operations = inline + selected(written, Path(path).parent, report)
    fields = fields_of(written, *Provider.__struct_fields__)
    fields["operations"] = tuple(each for _, each in operations)
    provider = Provider(**fields)
    validation.check(provider, operations, report)
    if report.problems:
        raise FaultyDefinition(list(dict.fromkeys(report.problems)))
    return Loaded(provider, tuple(report.warnings), hash_bytes(text.encode()))


def shipped() -> list[Path]:
    return sorted(Path(__file__).parent.with_name("providers").glob("*.toml"))


def read_all(paths: Iterable[Path], defaults: Iterable[Path] = ()) -> dict[str, Loaded]:
    """Those in these files and folders, by id. No two share an id, or an operation's.

    A file among the `defaults` gives way to one in `paths` that has its id.
    """
    files: dict[Path, Path] = {}
    problems: list[Problem] = []
    for path in paths:
        found = sorted(path.glob("[!.]*.[tT][oO][mM][lL]")) if path.is_dir() else [path]
        # A build's manifests may lie beside the definitions.
        found = [each for each in found if each == path or not each.match("*.connector.toml")]
        if not found:
            problems.append(Problem(str(path), "", "this folder holds no definition (*.toml)"))
        files |= {each.resolve(): each for each in found}
    loaded: dict[str, Loaded] = {}
    owners: dict[str, Path] = {}
    fallbacks = [each for each in defaults if each.resolve() not in files]
    for file in [*files.values(), *fallbacks]:
        try:
            each = read(file)
        except FaultyDefinition as error:
            problems += error.problems
            continue
        claims = {"id": f"the provider {each.provider.id!r}"}
        if file in fallbacks and (own := owners.get(claims["id"])):
            _log.warning("%s replaces the shipped definition of %s", own, each.provider.id)
            continue
        if each.provider.id not in loaded:
            ids = (operation.id for operation in each.provider.operations)
            claims |= {f"operations[{name}].id": f"the operation {name!r}" for name in ids}
        for key, claim in claims.items():
            if (owner := owners.setdefault(claim, file)) != file:
                problems.append(Problem(str(file), key, f"{claim} is already defined in {owner}"))
        loaded[each.provider.id] = each
    if problems:
        raise FaultyDefinition(problems)
    return loaded
