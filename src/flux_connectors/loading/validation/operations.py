"""Checks of operations: the risk is not understated, and the inputs build exactly one request."""

import re

from msgspec.structs import asdict

from flux_connectors.definition import Operation, Parameter, Parameters, Quirks
from flux_connectors.loading.file_schema import POSITIONS
from flux_connectors.loading.validation.scope import Scope, filled, is_scalar, slot
from flux_connectors.setting_bindings import VARIABLE

_SHORTEST_REASON = 24
_WIRE = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[(0|[1-9][0-9]{0,3})\]){0,31}")
_STEP = re.compile(r"\.?[^.\[]+|\[([0-9]+)\]")


def check_operation(scope: Scope, key: str, operation: Operation) -> None:
    scope.report.spelled(
        f"{key}.id", operation.id, "[A-Za-z0-9_-]+", "letters, digits, '-' and '_'"
    )
    scope.service(key, operation.service)
    scope.path(f"{key}.path", operation.path)
    scope.alternatives(f"{key}.auth", operation.auth)
    _check_risk(scope, key, operation)
    _check_parameters(scope, key, operation)
    _check_body(scope, f"{key}.params", operation.params)
    _check_quirks(scope, f"{key}.quirks", operation.quirks)
    if operation.quirks.pagination and operation.direction == "write":
        scope.report.warn(f"{key}.quirks.pagination", "it has no effect: a write is sent once")


def inputs_of(params: Parameters) -> list[tuple[str, Parameter]]:
    """What a caller gives, each with its key within `params`."""
    return [
        (f"{position}[{index}]", each)
        for position in POSITIONS
        for index, each in enumerate(getattr(params, position))
        if position != "body" or "const" not in each.schema
    ]


def _check_risk(scope: Scope, key: str, operation: Operation) -> None:
    report, writes = scope.report, operation.direction == "write"
    if writes and operation.risk == "low":
        report.problem(f"{key}.risk", "a write is never `low`")
    if writes and operation.idempotency == "idempotent":
        report.problem(f"{key}.idempotency", "a write is `conditional` or `non_idempotent`")
    for effect in ("money", "delete"):
        if effect in operation.semantic_effects and operation.risk != "destructive":
            report.problem(f"{key}.risk", f"the semantic effect `{effect}` demands `destructive`")
    if not report.was_read(f"{key}.direction", f"{key}.idempotency"):
        return
    at, reason = f"{key}.repeatable_because", operation.repeatable_because
    if not (writes and operation.idempotency == "conditional"):
        if reason is not None:
            report.problem(at, "only a `conditional` write has it")
    elif len((reason or "").strip()) < _SHORTEST_REASON:
        report.problem(at, f"say why a repeat is safe, in {_SHORTEST_REASON} characters or more")


def _check_parameters(scope: Scope, key: str, operation: Operation) -> None:
    report, params = scope.report, operation.params
    taken = filled(scope.provider, operation.service, params)
    placeholders = VARIABLE.findall(operation.path)
    scope.constant_headers(f"{key}.params.const_headers", params.const_headers)
    names: dict[str, str] = {}
    for at, each in inputs_of(params):
        if (first := names.setdefault(each.name, at)) != at:
            tell = report.problem if first.split("[")[0] == at.split("[")[0] else report.warn
            tell(f"{key}.params.{at}.name", f"{first} is also called {each.name!r}; rename one")
    wires: dict[str, Parameter] = {}
    for position in POSITIONS:
        for index, each in enumerate(getattr(params, position)):
            at, target = f"{key}.params.{position}[{index}]", slot(position, each.on_wire)
            wire = f"{at}.{'name' if each.wire is None else 'wire'}"
            report.spelled(f"{at}.name", each.name, r"[^\x00-\x1f\x7f]+", "a name on one line")
            scope.schema(f"{at}.schema", each.schema)
            if position == "body":
                continue
            if not is_scalar(each.schema):
                report.problem(f"{at}.schema", f"a {position} value is never a list or an object")
            if target in taken:
                report.problem(wire, f"{taken[target]} fills {target}, so it cannot be an input")
            elif wires.setdefault(target, each).name != each.name:
                report.problem(wire, f"the input {wires[target].name!r} already fills {target}")
            if position == "header":
                scope.header(wire, each.on_wire)
            if position == "path" and report.was_read(f"{key}.path", f"{at}.wire"):
                report.resolves(wire, each.on_wire, placeholders, "placeholder in the path named")
    unread = (
        f"{key}.params.path[{i}].{k}" for i in range(len(params.path)) for k in ("name", "wire")
    )
    if report.was_read(f"{key}.params.path", *unread):
        for name in placeholders:
            if f"path.{name}" not in wires and f"path.{name}" not in taken:
                report.problem(f"{key}.path", f"no path parameter or setting fills {{{name}}}")


def _check_body(scope: Scope, key: str, params: Parameters) -> None:
    report = scope.report
    if params.body_schema is not None:
        scope.schema(f"{key}.body_schema", params.body_schema)
        if params.body:
            report.problem(f"{key}.body_schema", "it excludes `body`")
    elif params.body_encoding == "form" and not params.body:
        report.warn(f"{key}.body_encoding", "it has no effect without a body")
    shapes: dict[str, str] = {}
    elements: list[tuple[str, str, int]] = []
    for index, each in enumerate(params.body):
        at, wire = f"{key}.body[{index}].{'name' if each.wire is None else 'wire'}", each.on_wire
        if not _WIRE.fullmatch(wire):
            report.problem(at, f"{wire!r} must be a dotted path, such as a.b[0].c")
            continue
        steps = list(_STEP.finditer(wire))
        if params.body_encoding == "form" and (len(steps) > 1 or not is_scalar(each.schema)):
            report.problem(at, "a form is flat: it holds no list or object")
        needs = {wire[: step.start()]: "a list" if step[1] else "an object" for step in steps}
        for target, shape in (needs | {wire: f"the field body[{index}]"}).items():
            if shapes.setdefault(target, shape) != shape:
                report.problem(at, f"{target!r} is already {shapes[target]}")
                break
        elements += [(at, wire[: step.start()], int(step[1])) for step in steps if step[1]]
    for at, target, number in elements:
        if number and f"{target}[{number - 1}]" not in shapes:
            report.problem(at, f"it leaves a gap: nothing fills {target}[{number - 1}]")


def _check_quirks(scope: Scope, key: str, quirks: Quirks) -> None:
    report, paging = scope.report, quirks.pagination
    if paging and (paging.page is None) == (paging.cursor is None):
        report.problem(f"{key}.pagination", "it needs exactly one of `page` and `cursor`")
    if quirks.rate_limit:
        report.warn(f"{key}.rate_limit", "it has no effect: calls are not paced by it")
    tables = {
        "error_envelope": quirks.error_envelope,
        "pagination.page": paging and paging.page,
        "pagination.cursor": paging and paging.cursor,
        "rate_limit": quirks.rate_limit,
    }
    for table, keys in ((table, asdict(it)) for table, it in tables.items() if it):
        for name, value in keys.items():
            at = f"{key}.{table}.{name}"
            if type(value) is int and value < 1:
                report.problem(at, "it must be 1 or more")
            elif name.endswith("_pointer") and value is not None:
                report.spelled(
                    at, value, "(/([^~/]|~[01])*)*", "a JSON Pointer, such as /error/code"
                )
            elif value == "":
                report.problem(at, "it is empty")
