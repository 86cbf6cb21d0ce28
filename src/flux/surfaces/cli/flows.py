"""`flux flow`: run, check and format programs in Flux-Lang."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from flux.built_in import WITH_SHELL
from flux.exceptions import InvalidValue, UserError
from flux.host.entrypoints import find_flow, signatures
from flux.host.host import Host
from flux.host.run import Run
from flux.lang import tree
from flux.lang.check import check
from flux.lang.diagnostics import InvalidProgram, render
from flux.lang.entries import entry_of, flows_of, has_events
from flux.lang.semantics import from_json, spell_type
from flux.present.terminal import err, out_json
from flux.settings.file_io import read_text, rewrite_text
from flux.surfaces.cli.catalogue import operations_at, secrets_at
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
from flux.values import Json, Object, count

_COMMANDS = {"explain": "explain.explain", "list": "explain.list_flows"}
_paths_argument = click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))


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
@_paths_argument
@click.option("--syntax-only", is_flag=True, help="Check the grammar, and not names or types.")
@json_flag
@context_options
def check_flows(
    context: CliContext, paths: tuple[Path, ...], syntax_only: bool, as_json: bool
) -> int:
    """Report every problem in these files and folders, without running anything."""
    known = None if syntax_only else signatures(operations_at(context, context.config()))
    files, found, secrets = list(_flux_files(paths)), [], None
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


@flow.command()
@_paths_argument
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a file would change.")
def fmt(paths: tuple[Path, ...], check: bool) -> int:
    """Rewrite these files, and those in these folders, in canonical form."""
    from flux.lang.formatting import format_source

    # A file is replaced whole or not at all, and a bad one stops no other.
    operations = signatures(WITH_SHELL)
    failed = changed = False
    for file in dict.fromkeys(_flux_files(paths)):
        try:
            text = format_source(read_text(file), str(file), operations)
            if not file.is_file():
                raise UserError(f"cannot format {file} in place: it is not a regular file")
            if text.encode() == file.read_bytes():
                continue
            if not check:
                rewrite_text(file, text)
            err(f"would format {file}" if check else f"formatted {file}")
            changed = True
        except UserError as error:
            err(_masked(error) if isinstance(error, InvalidProgram) else f"error: {error}", "red")
            failed = True
    return 2 if failed else int(check and changed)


def _masked(error: InvalidProgram) -> str:
    """The problems quote the source, which may hold a secret. A long line is cut at an ellipsis."""
    context = CliContext(None, None)
    secrets, (text, *rest) = secrets_at(context, context.config()), str(error).split("…")
    for piece in rest:
        text = "…".join(secrets.redact_cut(text, piece))
    return str(secrets.redact(text))


def _flux_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif files := sorted(filter(Path.is_file, path.rglob("*.flux"))):
            yield from files
        else:
            raise UserError(f"there is no .flux file under {path}")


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
