"""`flux ops`, `flux policy` and `flux loop`: what an agent can do here, and how it is driven."""

import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path

import click

from flux.built_in import WITH_SHELL
from flux.envelope.confinement import UNCONFINED
from flux.envelope.gate import resolve
from flux.envelope.modes import Mode
from flux.envelope.operation import Operation
from flux.envelope.policy import Verdict
from flux.exceptions import Denied, RunError, UserError
from flux.host.entrypoints import catalogue
from flux.host.host import Host
from flux.host.run import LOOP_FILE
from flux.loop.resources import shipped
from flux.present.terminal import err, one_line, out, out_json, out_result, out_table
from flux.settings.config import Config
from flux.surfaces.cli.catalogue import operations_at
from flux.surfaces.cli.completion import operation_names
from flux.surfaces.cli.options import CliContext, allow_flag, context_options, json_flag, mode_flag
from flux.values import Object, suggestion

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


@click.command()
@click.argument("name", required=False, shell_complete=operation_names)
@json_flag
@context_options
def ops(context: CliContext, name: str | None, as_json: bool) -> None:
    """List the operations, or describe one."""
    listed = operations_at(context, context.config(), discover=True)
    named = [operation for key, operation in listed.items() if key == operation.name]
    chosen = named if name is None else [_operation(name, listed)]
    if as_json:
        out_json([_described(operation) for operation in chosen])
        return
    rows: list[tuple[str, ...]] = [
        (op.usage, ",".join(sorted(op.effects)) or "-", op.risk, op.description) for op in chosen
    ]
    out_table(("OPERATION", "EFFECTS", "RISK", "DESCRIPTION"), rows)
    if name is not None:
        for parameter, schema in chosen[0].schema["properties"].items():
            said = schema if isinstance(schema, dict) else {}  # A plugin's may be just `true`.
            words = f"{parameter} ({said.get('type', 'any')}): {said.get('description', '')}"
            out(f"  {one_line(words.removesuffix(': '))}")


def _described(operation: Operation) -> Object:
    fields = ("name", "description", "group", "risk", "idempotency", "schema")
    described = {field: getattr(operation, field) for field in fields}
    return described | {"effects": sorted(operation.effects)}


def _operation(name: str, added: Mapping[str, Operation]) -> Operation:
    known = {**WITH_SHELL, **added}
    if name not in known:
        raise UserError(f"no operation '{name}'{suggestion(name, known)}")
    return known[name]


@click.group()
def policy() -> None:
    """Ask what the policy would say."""


@policy.command()
@click.argument("op", shell_complete=operation_names)
@click.argument("subject", required=False)
@mode_flag
@allow_flag
@json_flag
@context_options
def explain(
    context: CliContext,
    op: str,
    subject: str | None,
    mode: Mode | None,
    allow: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say whether OP on SUBJECT is allowed, asks or is denied, and which rule decides."""
    config = context.config(allow)
    operation = _operation(op, operations_at(context, config, discover=True))
    if subject is not None and operation.subjects is None:
        raise UserError(f"{op} takes no subject")
    try:
        if op in WITH_SHELL and op not in catalogue(config):
            raise Denied(f"{op} is off unless enable_shell is set")
        verdict = asyncio.run(_verdict(context, config, mode, operation, subject))
    except Denied as error:
        verdict = Verdict("deny", f"built in: {error}")
    except (RunError, ValueError) as error:
        raise UserError(str(error)) from None
    if as_json:
        out_json({"op": op, "subject": subject, "decision": verdict.decision, "rule": verdict.rule})
    else:
        out(one_line(f"{verdict.decision}  ({verdict.rule})"), _COLOURS[verdict.decision])


async def _verdict(
    context: CliContext,
    config: Config,
    mode: Mode | None,
    operation: Operation,
    subject: str | None,
) -> Verdict:
    """Asks the gate of a run that is kept in memory and never executed."""
    async with Host(context.workspace, config=config, caller=context.caller, mode=mode) as host:
        gate = host.start_flow(host.load("flow explain\n", "explain.flux"), {}).gate
        if subject is None or operation.subjects is None:
            return gate.decide(operation, [])
        arguments = _arguments(operation, subject)
        written = list(operation.subjects(arguments))
        subjects, _ = await resolve(context.system(), operation, written)
        return (await gate.judge(operation, arguments, subjects))[0]


def _arguments(operation: Operation, subject: str) -> Object:
    """Those of a call on `subject`: a path, a command, a toolchain's arguments or a host."""
    schemas = operation.schema["properties"]
    arguments: Object
    if "url" in schemas:
        arguments = {"url": subject if "://" in subject else f"https://{subject}"}
    elif "program" in schemas:
        program, *args = shlex.split(subject)
        arguments = {"program": program, "args": args}
    elif "args" in schemas:
        arguments = {"args": shlex.split(subject)}
    else:
        arguments = {
            name: [subject] if schema.get("type") == "array" else subject
            for name, schema in schemas.items()
            if name != UNCONFINED
        }
    return arguments


@click.group()
def loop() -> None:
    """See or copy the flow that drives the agent."""


@loop.command("show")
@context_options
def show_loop(context: CliContext) -> None:
    """Print the agent loop."""
    out_result(shipped(LOOP_FILE))


@loop.command()
@click.argument("file", default=".flux/agent-loop.flux", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@context_options
def eject(context: CliContext, file: Path, force: bool) -> None:
    """Copy the agent loop to FILE, to edit it. It runs only when --loop names it."""
    if not force and (file.exists() or file.is_symlink()):
        raise UserError(f"{file} exists; --force replaces it")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(shipped(LOOP_FILE), encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    out(str(file))
    err(f'Use it with: flux run --loop {file} "…"')
