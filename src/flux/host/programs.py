"""Finds programs, checks them against the catalogue, and picks the flow to run."""

from collections.abc import Mapping
from pathlib import Path

from flux.envelope.operation import Operation
from flux.exceptions import UserError
from flux.lang import tree
from flux.lang.signature import Signature
from flux.loop import stages
from flux.ops import reading, writing
from flux.values import suggestion

BUILT_IN: Mapping[str, Operation] = {
    operation.name: operation
    for family in (reading, writing, stages)
    for operation in family.OPERATIONS
}


def signatures(operations: Mapping[str, Operation]) -> dict[str, Signature]:
    return {name: operation.signature for name, operation in operations.items()}


def saved_flows(home: Path, workspace: Path) -> dict[str, Path]:
    """By name. The project's hide the user's."""
    folders = (home / "flows", workspace / ".flux" / "flows")
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.flux"))}


def find_flow(name: str, home: Path, workspace: Path) -> Path:
    """The file that `name` means: a path, or else a saved flow."""
    if Path(name).is_file() or "/" in name or name.endswith(".flux"):
        return Path(name)
    saved = saved_flows(home, workspace)
    if name not in saved:
        raise UserError(f"no file or saved flow '{name}'{suggestion(name, saved)}")
    return saved[name]


def entry_of(program: tree.Program, name: str | None, kinds: tuple[str, ...]) -> tree.Flow:
    """The flow called `name`, or else the only one of the first kind there is, or else `main`."""
    flows = [flow for flow in program.declarations if isinstance(flow, tree.Flow)]
    runnable = {flow.name: flow for flow in flows if flow.kind in kinds}
    if not runnable:
        raise UserError(f"{program.file} has no {' or '.join(kinds)} to run")
    if name is None:
        kind = min((flow.kind for flow in runnable.values()), key=kinds.index)
        names = [flow.name for flow in runnable.values() if flow.kind == kind]
        if len(names) > 1 and "main" not in names:
            raise UserError(f"{program.file} has {', '.join(names)}; choose one with --entry")
        name = "main" if len(names) > 1 else names[0]
    if name not in runnable:
        hint = suggestion(name, runnable) or f"; it has {', '.join(runnable)}"
        raise UserError(f"{program.file} has no {kinds[0]} '{name}'{hint}")
    return runnable[name]


def calls_model(node: tree.Node, operations: Mapping[str, Operation]) -> bool:
    operation = operations.get(node.name) if isinstance(node, tree.Call) else None
    if operation and "model" in operation.effects:
        return True
    return any(calls_model(child, operations) for child in tree.children(node))
