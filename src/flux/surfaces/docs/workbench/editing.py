"""The editor's language features. Nothing here runs a source. Positions are UTF-16 offsets."""

from itertools import accumulate, pairwise
from pathlib import Path

from flux.built_in import WITH_SHELL
from flux.host.entrypoints import signatures
from flux.lang import ide, tree
from flux.lang.check import check
from flux.lang.cost_analysis.findings import Line
from flux.lang.entries import flows_of
from flux.lang.formatting import format_source
from flux.lang.ide.rows import Rows
from flux.secrets.registry import Secrets
from flux.services.flow_policy_report import PolicyReport, heading
from flux.surfaces.docs.workbench.graph import KINDS, RUNNABLE, Box, Graph, likeliest
from flux.surfaces.docs.workbench.limits import Limits
from flux.surfaces.docs.workbench.sandbox import CALLER, FILE, POLICY, UNAVAILABLE, ScratchSystem
from flux.surfaces.docs.workbench.scratch import default_input
from flux.values import Object

_SIGNATURES = signatures(WITH_SHELL)
_DESCRIBED = {name: operation.description for name, operation in WITH_SHELL.items()}
_SHOWN = ("op", "effects", "risk", "decision", "rule")
_DECISIONS = ("allow", "ask", "deny")
_MOST_DIAGNOSTICS = 200
_LONGEST_LABEL = 200


class _ScratchContext:
    """The workspace for a policy report. Its home is never made, so it has no saved flows."""

    def __init__(self, folder: Path) -> None:
        self.workspace, self.home, self.caller = folder, folder.with_name("home"), CALLER

    def system(self) -> ScratchSystem:
        return ScratchSystem(self.workspace, Limits())


class _Text(Rows):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        lines = (source[start:end] for start, end in pairwise(self._starts))
        self._offsets = list(accumulate(map(_units, lines), initial=0))

    def span(self, at: tree.Span) -> Object:
        line, index = self._start_of(at)
        row, start = self._rows[line], self._offsets[line]
        first, last = (start + _units(row[:end]) for end in (index, index + at.width))
        return {"from": first, "to": last, "line": at.line}

    def line(self, number: int) -> Object:
        line = self._rows[number - 1][self._mark if number == 1 else 0 :]
        at = tree.Span(number, len(line) - len(line.lstrip()) + 1, len(line.strip()))
        return {"label": line.strip()[:_LONGEST_LABEL], **self.span(at)}


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def examine(source: str, entry: str | None, folder: Path) -> Object:
    text, (program, problems) = _Text(source), check(source, FILE, _SIGNATURES)
    flows = flows_of(program, KINDS)
    flow = flows.get(entry or "") or likeliest(program)
    found: Object = {
        "diagnostics": [
            {**text.span(problem.at), "severity": problem.severity, "message": problem.message}
            for problem in problems[:_MOST_DIAGNOSTICS]
        ],
        "flows": [_form(each) for each in flows.values()],
        "entry": flow and flow.name,
    }
    if flow is None or any(problem.severity == "error" for problem in problems):
        return found | {"graph": None, "footprint": None, "unavailable": []}
    footprint = PolicyReport(
        _ScratchContext(folder), program, POLICY, WITH_SHELL, Secrets()
    ).report(flow)
    verdicts = _verdicts(footprint)
    return found | {
        "graph": [_drawn(box, text, verdicts) for box in Graph(flow).boxes],
        "footprint": footprint,
        "unavailable": [op["op"] for op in footprint["ops"] if op["op"] in UNAVAILABLE],
    }


def _form(flow: tree.Flow) -> Object:
    form: Object = heading(flow) | {"runnable": flow.kind in RUNNABLE}
    for field, parameter in zip(form["parameters"], flow.parameters, strict=True):
        offered = default_input(flow.name, parameter.name, parameter.type.name)
        field["default"] = None if parameter.optional else offered
    if flow.kind == "agent_loop" and all(each.name != "input" for each in flow.parameters):
        prompt = default_input(flow.name, "input", "String")
        field = {"name": "input", "type": "String", "optional": False, "default": prompt}
        form["parameters"].append(field)
    return form


def _verdicts(footprint: Object) -> dict[tuple[str, str], Object]:
    """The strictest for each operation at each place."""
    calls = [(op, call) for op in footprint["ops"] for call in op["calls"]]
    return {
        (op["op"], at): {key: (op | call)[key] for key in _SHOWN}
        for op, call in sorted(calls, key=lambda pair: _DECISIONS.index(pair[1]["decision"]))
        for at in call["at"]
    }


def _drawn(box: Box, text: _Text, verdicts: dict[tuple[str, str], Object]) -> Object:
    keys = dict.fromkeys((call.name, str(Line(call.at.line))) for call in box.calls)
    return {
        "id": box.id,
        "kind": box.kind,
        **text.line(box.line),
        "path": box.path,
        "layout": box.layout,
        "calls": [verdicts[key] for key in keys if key in verdicts],
        "arms": [
            {"label": label, "body": [_drawn(inner, text, verdicts) for inner in body]}
            for label, body in box.arms
        ],
    }


def complete(source: str, offset: int) -> Object:
    before = source.encode("utf-16-le")[: 2 * offset].decode("utf-16-le", "ignore")
    found = ide.completions(source, len(before), _SIGNATURES, _DESCRIBED)
    return {"from": _units(source[: found.start]), "items": found.items}


def formatted(source: str) -> Object:
    return {"source": format_source(source, FILE, _SIGNATURES)}
