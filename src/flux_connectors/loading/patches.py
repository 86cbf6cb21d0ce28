"""Applies a patch to an OpenAPI operation's parameters. One that a connection fills is dropped."""

from collections.abc import Iterator

from msgspec.structs import replace

from flux.envelope.validation import check_schema
from flux.exceptions import InvalidValue
from flux.values import Object, without_nulls
from flux_connectors.definition import Parameter, Parameters, Provider, fields_of
from flux_connectors.loading.file_schema import POSITIONS, Correction, Corrections, Override
from flux_connectors.loading.openapi import ParsedOperation
from flux_connectors.loading.problems import Report
from flux_connectors.loading.validation.scope import filled, is_scalar, slot

_Placed = dict[str, list[Parameter]]


def corrected(
    key: str,
    described: ParsedOperation,
    override: Override | None,
    provider: Provider,
    service: str,
    report: Report,
) -> Parameters:
    """Raises InvalidValue if the request needs what cannot be sent."""
    params, override = described.params, override or Override(select="")

    def usable(name: str, schema: Object) -> Object:
        """A vendor's faulty schema is not the author's to mend, and the vendor checks values."""
        try:
            check_schema(schema)
        except InvalidValue as error:
            report.warn(key, f"{name!r} takes any value, since its schema is {error}")
            return {}
        return schema

    placed: _Placed = {
        position: [replace(p, schema=usable(p.name, p.schema)) for p in getattr(params, position)]
        for position in POSITIONS
    }
    whole = params.body_schema and usable("body", params.body_schema)
    table = override.params if isinstance(override.params, Corrections) else Corrections()
    states_body = table.body or table.body_schema is not None
    if described.obstacle and not states_body:
        raise InvalidValue(described.obstacle)
    if table.body_schema is not None:
        placed["body"] = []
    params = replace(
        params,
        body_schema=table.body_schema if states_body else whole,
        body_encoding=table.body_encoding or params.body_encoding,
        const_headers=table.const_headers,
    )
    for at, position, correction in _corrections(f"{key}.params", override):
        _correct(at, placed, position, correction, report)
    _omit(f"{key}.omit", placed, override, report)
    taken = filled(provider, service, params)
    names = {"body"} if params.body_schema is not None else set()
    kept: _Placed = {position: [] for position in POSITIONS}
    for position, each in ((p, each) for p in POSITIONS for each in placed[p]):
        if slot(position, each.on_wire) in taken:
            continue
        if not is_scalar(each.schema) and (position != "body" or params.body_encoding == "form"):
            message = f"the {position} parameter {each.name!r} is a list or an object"
            if each.required:
                raise InvalidValue(message)
            report.warn(key, f"{message}, so it is left out")
            continue
        if each.name in names:
            each = replace(each, name=f"{position}_{each.name}", wire=each.on_wire)
        names.add(each.name)
        kept[position].append(each)
    return replace(params, **{position: tuple(kept[position]) for position in POSITIONS})


def _corrections(key: str, override: Override) -> Iterator[tuple[str, str | None, Correction]]:
    if isinstance(override.params, Corrections):
        for position in POSITIONS:
            for index, each in enumerate(getattr(override.params, position)):
                yield f"{key}.{position}[{index}]", position, each
    else:
        for index, each in enumerate(override.params):
            yield f"{key}[{index}]", each.position or each.within, each


def _correct(
    key: str, placed: _Placed, position: str | None, correction: Correction, report: Report
) -> None:
    changes = without_nulls(fields_of(correction, *Parameter.__struct_fields__))
    groups = [placed[position]] if position else list(placed.values())
    found = [
        (group, index)
        for group in groups
        for index, each in enumerate(group)
        if each.on_wire in (correction.name, correction.wire)
    ]
    if len(found) > 1:
        report.problem(key, "several parameters have this name; give `position`")
    elif found:
        group, index = found[0]
        group[index] = replace(group[index], **changes)
    elif position and correction.schema is not None:
        placed[position].append(Parameter(**changes))
    else:
        known = [each.name for group in groups for each in group]
        report.resolves(f"{key}.name", correction.name, known, "parameter")


def _omit(key: str, placed: _Placed, override: Override, report: Report) -> None:
    omit = override.omit or ()
    listed = omit.items() if isinstance(omit, dict) else [(None, omit)]
    for position, names in listed:
        groups = [placed[position]] if position else list(placed.values())
        known = [each.name for group in groups for each in group]
        for name in names if isinstance(names, tuple) else ():
            report.resolves(f"{key}.{position}" if position else key, name, known, "parameter")
            for group in groups:
                group[:] = [each for each in group if each.name != name]
