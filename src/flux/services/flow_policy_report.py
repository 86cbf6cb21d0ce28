"""The policy report of a flow: what it can touch, and today's verdict on each. Nothing is run.

A subject is shown as literal only if no computed argument can change it. A flow that it calls is
read only as a run could read it unasked, and redacted as a run would have it.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, cast

from flux.envelope.gate import resolve
from flux.envelope.operation import Call, Operation
from flux.envelope.policy import Caller, Policy, Verdict, decide
from flux.exceptions import RunError, UserError
from flux.host.entrypoints import saved_flows, signatures
from flux.interpreter.composites import add_composites
from flux.journal.records import Subject
from flux.lang import tree
from flux.lang.check import load
from flux.lang.cost_analysis.bounds import Bound, Unknown
from flux.lang.cost_analysis.findings import Line, Use
from flux.lang.cost_analysis.walk import footprint
from flux.lang.entries import entry_of, is_app
from flux.lang.semantics import spell_type
from flux.ops.apps import AppOperations
from flux.ops.flows import LOAD
from flux.secrets.registry import Secrets
from flux.settings.file_io import read_text
from flux.system.base import System
from flux.values import Json, Object, suggestion

_STAND_IN = "\0"


class ReportContext(Protocol):
    """The part of a command's context that a report needs."""

    home: Path
    workspace: Path
    caller: str

    def system(self) -> System: ...


def heading(flow: tree.Flow) -> Object:
    return {
        "name": flow.name,
        "kind": flow.kind,
        "parameters": [
            {"name": p.name, "type": spell_type(p.type), "optional": p.optional}
            for p in flow.parameters
        ],
        "goal": next((node.text for node in flow.body if isinstance(node, tree.Goal)), None),
    }


class PolicyReport:
    """The footprints of a program's flows, set against today's policy."""

    def __init__(
        self,
        context: ReportContext,
        program: tree.Program,
        policy: Policy,
        known: Mapping[str, Operation],
        secrets: Secrets,
    ) -> None:
        self._secrets = secrets
        if is_app(program):
            known = {**AppOperations(None, program).of(None), **known}
        self._context, self._program, self._policy, self._known = context, program, policy, known
        self._operations = {program.file: _operations_of(program, known)}

    def report(self, flow: tree.Flow) -> Object:
        groups: dict[str, list[str]] = {}
        for operation in self._operations[self._program.file].values():
            if operation.group:
                groups.setdefault(operation.group, []).append(operation.name)
        found = footprint(self._program, flow, signatures(self._known), self._load, groups)
        by_op: dict[tuple[str, str], list[Use]] = {}
        for use in found.uses:
            by_op.setdefault((use.op, use.declared_in or ""), []).append(use)
        return {
            "dispatches": _bound(found.dispatches),
            "model_calls": _bound(found.model_calls),
            "effects": sorted(found.effects),
            "ops": [self._op(uses) for _, uses in sorted(by_op.items())],
            "waits": [{"kind": w.kind, "text": w.text, "at": str(w.line)} for w in found.waits],
            "openings": [
                {
                    "op": opening.op,
                    "at": str(opening.line),
                    "reason": opening.reason,
                    "scope": None if opening.scope is None else sorted(opening.scope),
                }
                for opening in found.openings
            ],
        }

    def _load(self, by: str, target: str) -> tuple[tree.Program, tree.Flow]:
        is_saved = by == "name" and not target.endswith(".flux")
        source, file = self._saved(target) if is_saved else self._read(target)
        program = load(self._secrets.redact(source), file, signatures(self._known))
        self._operations[program.file] = _operations_of(program, self._known)
        return program, entry_of(program, None, ("flow",))

    def _saved(self, name: str) -> tuple[str, str]:
        """The source of a saved flow, and its file."""
        context = self._context
        saved = saved_flows(context.home, context.workspace)
        if (file := saved.get(name)) is None:
            raise UserError(f"no saved flow '{name}'{suggestion(name, saved)}")
        if file.parent == context.home / "flows":
            return read_text(file), str(file)
        return self._read(str(file.relative_to(context.workspace)))

    def _read(self, path: str) -> tuple[str, str]:
        """The source at a path in the workspace, and where that path leads."""
        system = self._context.system()
        file = asyncio.run(system.resolve(path))[-1]
        if self._verdict(LOAD, Subject("read", path)).decision != "allow":
            raise UserError(f"the rules do not allow reading {path} unasked")
        try:
            return asyncio.run(system.read(file)).decode("utf-8-sig"), file
        except UnicodeDecodeError:
            raise UserError(f"{file} is not UTF-8") from None

    def _op(self, uses: Sequence[Use]) -> Object:
        operation = self._operations[uses[0].declared_in or self._program.file][uses[0].op]
        lines: dict[tuple[Subject | None, bool], list[Line]] = {}
        for use in uses:
            subjects, computed = _subjects(operation, use)
            for subject in subjects:
                lines.setdefault((subject, False), []).append(use.line)
            if computed or not subjects:
                lines.setdefault((None, computed), []).append(use.line)
        calls = []
        for (subject_or_none, computed), positions in lines.items():
            verdict = self._verdict(operation, subject_or_none)
            calls.append(
                {
                    "subject": subject_or_none,
                    "computed": computed,
                    "decision": verdict.decision,
                    "rule": verdict.rule,
                    "at": list(dict.fromkeys(map(str, positions))),
                }
            )
        effects = sorted({effect for use in uses for effect in use.effects})
        return {"op": operation.name, "effects": effects, "risk": operation.risk, "calls": calls}

    def _verdict(self, operation: Operation, subject: Subject | None) -> Verdict:
        subjects: Sequence[Subject] = ()
        if subject is not None:
            try:
                subjects, _ = asyncio.run(resolve(self._context.system(), operation, [subject]))
            except RunError as error:
                return Verdict("deny", f"built in: {error}")
        return decide(self._policy, Caller(self._context.caller), operation, subjects)


def _operations_of(program: tree.Program, known: Mapping[str, Operation]) -> dict[str, Operation]:
    async def refuse(flow: tree.Flow, call: Call) -> Json:
        raise RunError(f"{flow.name} is being explained, not run")

    operations = dict(known)
    add_composites(program, operations, refuse)
    return operations


def _bound(bound: Bound) -> Object:
    if isinstance(bound, Unknown):
        return {"most": "unknown", "where": {}, "cause": bound.cause}
    where = {quantity.name: quantity.meaning for quantity in bound.quantities}
    return {"most": str(bound) if where else bound.evaluate(), "where": where, "cause": None}


class _Arguments(Mapping[str, Json]):
    """A call's arguments, which notice when a computed one is read."""

    def __init__(self, use: Use) -> None:
        self._values = use.literal | dict.fromkeys(use.computed, _STAND_IN)
        self._computed = use.computed
        self.guessed = False

    def __getitem__(self, name: str) -> Json:
        self.guessed |= name in self._computed
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _subjects(operation: Operation, use: Use) -> tuple[list[Subject], bool]:
    """The literal subjects, and whether there are computed ones too."""
    arguments = _Arguments(use)
    try:
        subjects = list(operation.subjects(cast(Object, arguments))) if operation.subjects else []
    except Exception:  # It expects valid arguments, and a stand-in need not be one.
        return [], True
    if arguments.guessed:
        subjects = [subject for subject in subjects if subject.name in use.literal.values()]
    named = [subject for subject in subjects if isinstance(subject.name, str)]
    return named, arguments.guessed or len(named) < len(subjects)
