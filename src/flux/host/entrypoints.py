"""Finds programs, checks them against the catalogue, and picks the flow to run."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from flux.built_in import BUILT_IN, WITH_SHELL
from flux.envelope.operation import Operation
from flux.exceptions import UserError
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of, flows_of
from flux.lang.signature import Signature
from flux.loop.resources import shipped
from flux.settings.config import Config
from flux.settings.file_io import read_text
from flux.values import suggestion


def catalogue(config: Config) -> Mapping[str, Operation]:
    return WITH_SHELL if config.enable_shell else BUILT_IN


def signatures(operations: Mapping[str, Operation]) -> dict[str, Signature]:
    return {name: operation.signature for name, operation in operations.items()}


@cache
def built_in_loop(file: str) -> tree.Program:
    return load(shipped(file), file, signatures(BUILT_IN))


def loop_of(program: tree.Program, name: str) -> tree.Flow:
    """The program's own loop of that name, or else the built-in one."""
    own = flows_of(program, ("agent_loop",))
    return own.get(name) or entry_of(built_in_loop(f"{name}.flux"), None, ("agent_loop",))


def user_files(home: Path, pattern: str) -> dict[str, Callable[[], str]]:
    found = sorted(file for file in home.glob(pattern) if file.is_file())
    found = [file for file in found if not _leaves_its_skill(home, file)]
    return {str(file.relative_to(home)): partial(read_text, file) for file in found}


def _leaves_its_skill(home: Path, file: Path) -> bool:
    """A model chooses which of a skill's other files to read, so no link among them leads out."""
    parts = file.relative_to(home).parts
    if parts[0] != "skills" or parts[2:] == ("SKILL.md",):
        return False
    return not file.resolve().is_relative_to(home.joinpath(*parts[:2]).resolve())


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
        here = (file.name for file in workspace.glob("*.flux"))
        raise UserError(f"no file or saved flow '{name}'{suggestion(name, [*saved, *here])}")
    return saved[name]


def calls_model(
    program: tree.Program, flow: tree.Flow, operations: Mapping[str, Operation]
) -> bool:
    """Whether the flow, or an op of its program that it reaches, has a call to a model in it."""
    unseen, nodes = flows_of(program, ("op",)), list[tree.Node]([flow])
    while nodes:
        node = nodes.pop()
        nodes += tree.children(node)
        if isinstance(node, tree.Call):
            if node.name in operations and "model" in operations[node.name].effects:
                return True
            if node.name in unseen:
                nodes.append(unseen.pop(node.name))
    return False
