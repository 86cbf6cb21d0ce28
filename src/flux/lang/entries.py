"""Lookups of a program's declarations, and the choice of the flow to run."""

from flux.exceptions import UserError
from flux.lang.tree import Flow, Program, Section
from flux.values import Object, suggestion


def flows_of(program: Program, kinds: tuple[str, ...]) -> dict[str, Flow]:
    flows = (flow for flow in program.declarations if isinstance(flow, Flow))
    return {flow.name: flow for flow in flows if flow.kind in kinds}


def settings_of(declaration: Flow | Section) -> Object:
    return {setting.key: setting.value for setting in declaration.settings}


def sections_of(program: Program, kind: str) -> dict[str, Object]:
    """The settings of each, by name. That of `permissions` is empty."""
    sections = (each for each in program.declarations if each.kind == kind)
    return {section.name or "": settings_of(section) for section in sections}


def is_app(program: Program) -> bool:
    return any(isinstance(each, Section) or each.kind == "journey" for each in program.declarations)


def has_events(program: Program) -> bool:
    """Whether `flux app run` has anything to start in it."""
    return bool(sections_of(program, "trigger") or sections_of(program, "channel"))


def entry_of(program: Program, name: str | None, kinds: tuple[str, ...]) -> Flow:
    """The flow called `name`.

    With no name, it is the only one of the first kind that there is, or else the one that is
    called as its file is, or else `main`.
    """
    runnable = flows_of(program, kinds)
    if not runnable:
        raise UserError(f"{program.file} has no {' or '.join(kinds)} to run")
    if name is None:
        kind = min((flow.kind for flow in runnable.values()), key=kinds.index)
        names = list(flows_of(program, (kind,)))
        usual = (program.file.rpartition("/")[2].removesuffix(".flux"), "main")
        name = names[0] if len(names) == 1 else next((n for n in usual if n in names), None)
        if name is None:
            raise UserError(f"{program.file} has {', '.join(names)}; choose one with --entry")
    if name not in runnable:
        hint = suggestion(name, runnable) or f"; it has {', '.join(runnable)}"
        raise UserError(f"{program.file} has no {kinds[0]} '{name}'{hint}")
    return runnable[name]
