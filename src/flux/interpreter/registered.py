"""Builds operations from registered sources, leaving out any with a problem, and its callers.

This is a pure function of the sources and the host's operations, so a run that records the first
finds the same operations when it is resumed.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.interpreter.composites import composite
from flux.interpreter.flows import Interpreter
from flux.journal.records import Registered
from flux.lang import tree
from flux.lang.check import check, load
from flux.lang.diagnostics import Diagnostic, InvalidProgram, render
from flux.lang.functions import FUNCTIONS
from flux.lang.signature import Signature
from flux.regexes import lazy_regex
from flux.values import Json

REGISTER = "op.register"
GROUP = "registered"
LONGEST_SOURCE = 64 * 1024

_NAME = lazy_regex(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)


class Source(Struct, frozen=True):
    """A program that is one `op`, and that op's calls of operations."""

    program: tree.Program
    flow: tree.Flow
    calls: tuple[tree.Call, ...]

    def refuse(self, faults: Iterable[tuple[tree.Node, str]]) -> None:
        """Raises `InvalidProgram` if there are any, showing each on its line."""
        if found := [Diagnostic(node.at, message) for node, message in faults]:
            raise InvalidProgram(render(found, self.program.file, self.program.source))


class Assembly(Struct, frozen=True):
    """The registered ops that could be built, and the errors of the others."""

    operations: dict[str, Operation] = {}
    signatures: dict[str, Signature] = {}
    reaches: dict[str, frozenset[str]] = {}  # All that each op calls, directly or through others.
    problems: dict[str, str] = {}
    mistakes: dict[str, str] = {}
    """Errors that keep an op out of new runs. A run that began with the op keeps it."""

    @property
    def all_problems(self) -> dict[str, str]:
        return self.mistakes | self.problems


def source_of(text: str, file: str) -> Source:
    """Raises `InvalidProgram` unless the text parses as exactly one `op`."""
    if len(text) > LONGEST_SOURCE:
        raise InvalidProgram(f"{file}:1:1: error: an op has at most {LONGEST_SOURCE:,} characters")
    program = load(text, file, None)
    match program.declarations:
        case [tree.Flow(kind="op") as flow]:
            calls = (node for node in tree.walk(flow) if isinstance(node, tree.Call))
            return Source(program, flow, tuple(c for c in calls if c.name not in FUNCTIONS))
        case [tree.Flow(kind="op"), odd, *_] | [odd, *_]:
            problem = Diagnostic(odd.at, "the source must be exactly one 'op', and nothing else")
            raise InvalidProgram(render([problem], file, program.source))
    raise InvalidProgram(f"{file}:1:1: error: there is no 'op' here")


def assemble(
    given: Mapping[str, Operation],
    signatures: Mapping[str, Signature],
    reserved: Collection[str],
    unexposed: Collection[str],
    entries: Sequence[Registered],
) -> Assembly:
    """`signatures` are those of the `given` operations. `reserved` names are in lower case.

    No model is offered an op that reaches an `unexposed` operation.
    """
    built, pending = Assembly(), {}
    for entry in entries:
        try:
            if entry.problem:
                raise InvalidProgram(entry.problem)
            source = source_of(entry.source, entry.file)
            source.refuse(_naming_faults(source.flow, entry.name, reserved))
            pending[entry.name] = source
        except InvalidProgram as error:
            built.problems[entry.name] = str(error)
    usable = {name: op for name, op in given.items() if not op.internal and name != REGISTER}
    while pending:
        ready = [name for name, s in pending.items() if all(c.name not in pending for c in s.calls)]
        # When none is ready, each that is left is in a cycle or leads to one.
        unsettled = frozenset(pending)
        for name in ready or list(pending):
            source = pending.pop(name)
            try:
                source.refuse(_calling_faults(source, given, usable, unsettled, built.problems))
                text, file = source.program.source, source.program.file
                found = check(text, file, {**signatures, **built.signatures})[1]
                if errors := [each for each in found if each.severity == "error"]:
                    built.mistakes[name] = render(errors, file, text)
                    if not all(each.only_new for each in errors):
                        raise InvalidProgram(built.mistakes[name])
            except InvalidProgram as error:
                built.problems[name] = str(error)
                continue
            called = frozenset(call.name for call in source.calls)
            built.reaches[name] = called.union(*(built.reaches.get(each, ()) for each in called))
            operation = _operation(source, usable)
            if built.reaches[name].intersection(unexposed):
                operation = replace(operation, group=None)
            usable[name] = built.operations[name] = operation
            built.signatures[name] = operation.signature
    return built


def _naming_faults(
    flow: tree.Flow, name: str, reserved: Collection[str]
) -> Iterable[tuple[tree.Node, str]]:
    if flow.name != name:
        yield flow, f"this op is called '{flow.name}', so its file must be {flow.name}.flux"
    elif not _NAME.fullmatch(name):
        yield flow, "an op's name has at most 64 letters, digits, '_', '-' and '.'"
    elif name.lower() in reserved:
        yield flow, f"'{name}' is taken by Flux, a plugin or the program; give this op another name"


def _calling_faults(
    source: Source,
    given: Mapping[str, Operation],
    usable: Collection[str],
    unsettled: Collection[str],
    broken: Collection[str],
) -> Iterable[tuple[tree.Node, str]]:
    for call in source.calls:
        if call.name in given:
            if call.name not in usable:
                yield call, f"a registered op cannot call {call.name}"
        elif call.name in unsettled:
            yield call, f"recursion is not allowed, and calling '{call.name}' leads to a cycle"
        elif call.name in broken:
            yield call, f"the registered op '{call.name}' has a problem of its own"


def _operation(source: Source, usable: Mapping[str, Operation]) -> Operation:
    program = replace(source.program, declarations=())

    async def run(flow: tree.Flow, call: Call) -> Json:
        interpreter = Interpreter(call.run, program, usable)
        return await interpreter.run(flow, dict(call.arguments), call.site)

    called = [usable[call.name] for call in source.calls]
    # What `flow_run` and its like will call is not in the source, so it could be anything.
    if any(op.container and not op.registered for op in called):
        called += [op for op in usable.values() if "model" not in op.effects]
    is_hidden = any(s.key == "expose" and not s.value for s in source.flow.settings)
    return replace(
        composite(source.flow, called, run),
        registered=True,
        group=None if is_hidden else GROUP,
        model_calls=0 if all(op.model_calls == 0 for op in called) else None,
    )
