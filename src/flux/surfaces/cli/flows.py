"""`flux flow`: run and check programs in Flux-Lang."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from flux.exceptions import InvalidValue, UserError
from flux.host.entrypoints import find_flow, signatures
from flux.host.host import Host
from flux.host.run import Run
from flux.lang import tree
from flux.lang.check import check
from flux.lang.diagnostics import render
from flux.lang.entries import entry_of, flows_of
from flux.lang.semantics import from_json, spell_type
from flux.present.terminal import err, out_json
from flux.settings.file_io import read_text
from flux.surfaces.cli.catalogue import operations_at
from flux.surfaces.cli.completion import flow_names, session_option
from flux.surfaces.cli.lazy import LazyGroup
from flux.surfaces.cli.options import (
    CliContext,
    context_options,
    json_flag,
    json_option,
    max_cost_flag,
)
from flux.surfaces.cli.run_flags import RunCommand, RunFlags, run_options
from flux.surfaces.cli.sources import flux_files, has_events, paths_argument, secrets_at
from flux.values import Json, Object, count

_COMMANDS = {"fmt": "fmt.fmt", "explain": "explain.explain", "list": "explain.list_flows"}


@click.group(cls=LazyGroup, lazy=_COMMANDS)
def flow() -> None:
    """Run, check, format and explain flows."""


@flow.command("run", cls=RunCommand)
@click.argument("name", metavar="FILE|NAME", shell_complete=flow_names)
@click.option("--arg", "args", multiple=True, metavar="K=V", help="An input, read by its type.")
@click.option("--inputs", metavar="JSON", help="Inputs, as one object.")
@click.option("--entry", metavar="NAME", help="Which flow, when the file has several.")
@session_option(help="Run it in this session.")
@max_cost_flag
@run_options
def run_flow(
    flags: RunFlags,
    name: str,
    args: tuple[str, ...],
    inputs: str | None,
    entry: str | None,
    session: str | None,
    max_cost: float | None,
) -> int:
    """Run a flow, and print its result."""
    file = find_flow(name, flags.context.home, flags.context.workspace)
    given = {} if inputs is None else json_option("--inputs", inputs)
    if not isinstance(given, dict):
        raise UserError("--inputs takes a JSON object")

    runs = [] if session is None else flags.context.session(session)
    if runs:
        flags.use_remote_of(runs[-1])

    def start(host: Host) -> Run:
        within = runs[0].session if runs else None
        program = host.load(read_text(file), str(file), within)
        return host.start_flow(
            program,
            given | _arguments(args, _chosen(program, entry)),
            entry=entry,
            session=within,
            model=flags.model,
            options=replace(host.options, max_cost=max_cost),
        )

    return flags.run(start)


@flow.command("check")
@paths_argument
@click.option("--syntax-only", is_flag=True, help="Check the grammar, and not names or types.")
@json_flag
@context_options
def check_flows(
    context: CliContext, paths: tuple[Path, ...], syntax_only: bool, as_json: bool
) -> int:
    """Report every problem in these files and folders, without running anything."""
    known = None if syntax_only else signatures(operations_at(context, context.config()))
    files, found, secrets = list(flux_files(paths)), [], None
    for file in files:
        program, problems = check(read_text(file), str(file), known)
        if problems:  # They quote the source, which may hold a secret.
            secrets = secrets or secrets_at(context, context.config())
            problems = [replace(each, message=secrets.redact(each.message)) for each in problems]
        if secrets and problems and not as_json:
            err(render(problems, program.file, "".join(secrets.redact_lines(program.source))))
        found += [
            {
                "file": str(file),
                "line": problem.at.line,
                "column": problem.at.column,
                "severity": problem.severity,
                "message": problem.message,
            }
            for problem in problems
        ]
    errors = sum(problem["severity"] == "error" for problem in found)
    if as_json:
        out_json(found)
    else:
        tally = f"{count(errors, 'error')}, {count(len(found) - errors, 'warning')}"
        err(f"{count(len(files), 'file')} checked: {tally}", "red" if errors else "green")
    return 2 if errors else 0


def _chosen(program: tree.Program, entry: str | None) -> tree.Flow:
    """An app's plain flows can be run by themselves, and its journeys cannot."""
    if not has_events(program):
        return entry_of(program, entry, ("flow",))
    pointer = f"{program.file} is an app; start it with `flux app run {shlex.quote(program.file)}`"
    if not flows_of(program, ("flow",)) or entry in flows_of(program, ("journey",)):
        raise UserError(pointer)
    try:
        flow = entry_of(program, entry, ("flow",))
    except UserError as error:
        raise UserError(f"{error}\n{pointer}") from None
    if entry is None:
        err(f"warning: {pointer}. This runs only its flow '{flow.name}'.", "yellow")
    return flow


def _arguments(args: Sequence[str], flow: tree.Flow) -> Object:
    types = {parameter.name: parameter.type for parameter in flow.parameters}
    inputs: Object = {}
    for arg in args:
        name, equals, text = arg.partition("=")
        if not equals:
            raise UserError(f"--arg takes NAME=VALUE, not '{arg}'")
        if name in inputs:
            raise UserError(f"--arg {name} is given twice")
        inputs[name] = _read_as(types[name], name, text) if name in types else text
    return inputs


def _read_as(type: tree.Type, name: str, text: str) -> Json:
    if type.name == "String":
        return text
    try:
        return from_json(text.lower() if type.name == "Bool" else text)
    except InvalidValue:
        example = {"Number": "3", "Bool": "true", "List": """'["a", "b"]'"""}.get(type.name)
        if example is None:
            return text
        raise UserError(
            f"the input '{name}' must be {spell_type(type)}, as in --arg {name}={example},"
            f" not '{text}'"
        ) from None
