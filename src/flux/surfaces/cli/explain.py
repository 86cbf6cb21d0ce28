"""`flux flow explain` and `flux flow list`. Neither runs anything."""

from pathlib import Path

import click
from msgspec.structs import replace

from flux.exceptions import FluxError
from flux.host.entrypoints import find_flow, saved_flows, signatures
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of
from flux.present.terminal import one_line, out, out_json, out_table
from flux.services.flow_policy_report import PolicyReport, heading
from flux.settings.file_io import read_text
from flux.surfaces.cli.catalogue import operations_at, secrets_at
from flux.surfaces.cli.completion import flow_names
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import Object

_KINDS = ("flow", "journey", "agent_loop")


class _Loader:
    """Loads flows with their secrets masked, and with every operation known, the shell's too."""

    def __init__(self, context: CliContext) -> None:
        self.config = context.config()
        self.known = operations_at(context, replace(self.config, enable_shell=True))
        self.secrets = secrets_at(context, self.config)

    def load(self, file: Path) -> tree.Program:
        return load(self.secrets.redact(read_text(file)), str(file), signatures(self.known))


@click.command()
@click.argument("name", metavar="FILE|NAME", shell_complete=flow_names)
@click.option("--entry", metavar="NAME", help="Explain only this flow.")
@json_flag
@context_options
def explain(context: CliContext, name: str, entry: str | None, as_json: bool) -> None:
    """Show what a flow can touch, and the most calls it can make."""
    loader = _Loader(context)
    program = loader.load(find_flow(name, context.home, context.workspace))
    flows = [d for d in program.declarations if isinstance(d, tree.Flow) and d.kind in _KINDS]
    if entry is not None or not flows:
        flows = [entry_of(program, entry, _KINDS)]
    policy = PolicyReport(context, program, loader.config.policy, loader.known, loader.secrets)
    reports = [heading(flow) | policy.report(flow) for flow in flows]
    if as_json:
        out_json(reports)
        return
    for index, report in enumerate(reports):
        if index:
            out("")
        _show(report)


@click.command("list")
@json_flag
@context_options
def list_flows(context: CliContext, as_json: bool) -> None:
    """List the saved flows, the project's and your own."""
    loader = _Loader(context)
    saved = sorted(saved_flows(context.home, context.workspace).items())
    entries = [_listed(name, file, context.home, loader) for name, file in saved]
    if as_json:
        out_json(entries)
    elif not entries:
        out(f"There are no saved flows in .flux/flows or {context.home / 'flows'}.")
    else:
        rows: list[tuple[str, ...]] = [
            (
                entry["name"],
                _spelt_parameters(entry) or "-",
                entry["origin"],
                f"broken: {entry['error']}" if entry["error"] else entry["goal"] or "-",
            )
            for entry in entries
        ]
        out_table(("NAME", "PARAMETERS", "FROM", "GOAL"), rows)


def _listed(name: str, file: Path, home: Path, loader: _Loader) -> Object:
    origin = "user" if file.parent == home / "flows" else "project"
    entry = {"name": name, "file": str(file), "origin": origin}
    try:
        head = heading(entry_of(loader.load(file), None, ("flow",)))
    except FluxError as error:
        return entry | {"parameters": [], "goal": None, "error": str(error).partition("\n")[0]}
    return entry | {"parameters": head["parameters"], "goal": head["goal"], "error": None}


def _show(report: Object) -> None:
    out(f"{report['kind']} {report['name']}({_spelt_parameters(report)})", "bold")
    if report["goal"]:
        out(f"Goal: {one_line(report['goal'])}")
    unlisted = ["any that a call below leads to"] if report["openings"] else []
    out(f"Effects: {', '.join(report['effects'] + unlisted) or 'none'}")
    for title, bound in (
        ("Dispatches", report["dispatches"]),
        ("Model calls", report["model_calls"]),
    ):
        most = f"unknown: {bound['cause']}" if bound["cause"] else f"at most {bound['most']}"
        out(one_line(f"{title}: {most}"))
    for name, meaning in (report["dispatches"]["where"] | report["model_calls"]["where"]).items():
        out(one_line(f"  {name} is {meaning}"))
    for wait in report["waits"]:
        text = "(computed)" if wait["text"] is None else f'"{wait["text"]}"'
        out(one_line(f"Waits for a person: {wait['kind']} {text} at {wait['at']}"))
    reaches: dict[str, list[str]] = {}
    for opening in report["openings"]:
        scope = opening["scope"]
        reach = "any operation" if scope is None else f"any of {', '.join(scope)}"
        reaches.setdefault(reach, []).append(f"{opening['op']} at {opening['at']}")
    for reach, through in reaches.items():
        out(one_line(f"May call {reach}, through {', '.join(through)}"), "yellow")
    if rows := [_row(op, call) for op in report["ops"] for call in op["calls"]]:
        out_table(("OPERATION", "EFFECTS", "RISK", "SUBJECT", "POLICY", "AT"), rows)


def _row(op: Object, call: Object) -> tuple[str, ...]:
    subject, decision = "-", call["decision"]
    if call["subject"]:
        subject = f'{call["subject"].kind} "{call["subject"].name}"'
    elif call["computed"]:
        subject = "(computed)"
        decision += "" if decision == "deny" else " by default"
    effects = ",".join(op["effects"]) or "-"
    return op["op"], effects, op["risk"], subject, decision, ", ".join(call["at"])


def _spelt_parameters(flow: Object) -> str:
    return ", ".join(
        f"{p['name']}{'?' if p['optional'] else ''}: {p['type']}" for p in flow["parameters"]
    )
