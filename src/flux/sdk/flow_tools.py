"""A saved flow as an agent's tool: a container, whose own calls are steps of the agent's run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from flux.built_in import BUILT_IN
from flux.envelope.operation import Call, Operation
from flux.envelope.policy import Caller, decide
from flux.exceptions import InvalidValue, RunError, UserError
from flux.host.host import Host
from flux.interpreter import decisions
from flux.interpreter.composites import parameters_of
from flux.interpreter.flows import Interpreter, check_inputs
from flux.journal.records import MODEL_CALL, Subject
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of, settings_of
from flux.lang.signature import Signature
from flux.ops.flows import project_flows, user_flows
from flux.settings.file_io import read_text
from flux.tools.sources import SavedFlow
from flux.values import Json, suggestion

FlowFile: TypeAlias = tuple[str, str]
"""A flow's file name and its source."""


async def saved_flows(host: Host) -> dict[str, str | Callable[[], str]]:
    """By name: the path of a project's flow, or the reader of a user's."""
    try:
        in_project = await project_flows(host.system)
    except RunError:  # The folder leads out of the workspace, or `.flux` is the Flux home.
        in_project = {}
    return {**user_flows(host.user_files), **in_project}


async def read_flow(host: Host, source: str | os.PathLike[str]) -> FlowFile:
    if not isinstance(source, str) or source.endswith(".flux"):
        path = Path(host.workspace, source)
        return path.name, host.secrets.redact(read_text(path))
    saved = await saved_flows(host)
    if (found := saved.get(source)) is None:
        raise UserError(f"there is no saved flow '{source}'{suggestion(source, saved)}")
    if callable(found):
        return f"{source}.flux", host.secrets.redact(found())
    verdict = decide(host.policy, Caller(host.caller), BUILT_IN["read"], [Subject("read", found)])
    if verdict.decision != "allow":
        raise UserError(f"the rules do not allow reading {found} ({verdict.rule})")
    try:
        return found, host.secrets.redact((await host.system.read(found)).decode("utf-8-sig"))
    except (RunError, UnicodeDecodeError) as error:
        raise UserError(f"{found}: {error}") from None


def flow_operation(given: SavedFlow, file: FlowFile, known: Mapping[str, Operation]) -> Operation:
    """Raises `UserError` unless the flow is valid with the `known` operations."""
    signatures = tuple((name, operation.signature) for name, operation in known.items())
    flow = _checked(*file, given.entry, signatures)[1]

    async def perform(call: Call) -> Json:
        # Recorded, so that a call that parked goes on with the source that it began with.
        name, source = decisions.decide(call.run.journal, call.site.at(":source"), lambda: [*file])
        try:
            program, flow = _checked(name, source, given.entry, signatures)
        except UserError as error:
            raise InvalidValue(str(error)) from None
        check_inputs(flow, call.arguments)
        operations = {**known, MODEL_CALL: call.site.operations[MODEL_CALL]}
        interpreter = Interpreter(call.run, program, operations)
        return await interpreter.run(flow, dict(call.arguments), call.site)

    name = given.name or given.entry or Path(file[0]).stem
    described = given.description or settings_of(flow).get("description")
    return Operation(
        name=name,
        description=described or f"Run the flow {name}.",
        schema=parameters_of(flow),
        group="flows",
        effects=frozenset(),
        idempotency="conditional",
        model_calls=None,
        container=True,
        perform=perform,
    )


@lru_cache(maxsize=64)
def called_names(file: FlowFile) -> frozenset[str]:
    """Those of all that its declarations call."""
    declarations = load(file[1], file[0], None).declarations
    nodes = (node for declaration in declarations for node in tree.walk(declaration))
    return frozenset(node.name for node in nodes if isinstance(node, tree.Call))


@lru_cache(maxsize=64)
def _checked(
    file: str, source: str, entry: str | None, signatures: tuple[tuple[str, Signature], ...]
) -> tuple[tree.Program, tree.Flow]:
    program = load(source, file, dict(signatures))
    return program, entry_of(program, entry, ("flow",))
