"""`flux exchange grant`. A term that no option names keeps its value."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from flux.exceptions import UserError
from flux.present.terminal import out
from flux.values import Object, count
from flux_exchange.cli.client import ask, json_flag, show

_RISKS = click.Choice(["none", "low", "medium", "high", "destructive"], case_sensitive=False)
_IDEMPOTENCIES = click.Choice(["any", "idempotent", "conditional", "non_idempotent"])


def _with_terms(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--no-inbound", is_flag=True, help="Admit no events."),
        click.option(
            "--inbound",
            metavar="BINDING[=EVENT,…]",
            multiple=True,
            help="Admit these events of a channel, or all of them.",
        ),
        click.option("--idempotency", type=_IDEMPOTENCIES, help="Admit only this kind."),
        click.option("--max-risk", type=_RISKS, help="`low` admits only reads; `none`, no call."),
        click.argument("connector"),
    ):
        command = option(command)
    return command


@click.group()
def grant() -> None:
    """Say what agents may do. Whatever no grant admits is refused."""


@grant.command("list")
@json_flag
def list_grants(as_json: bool) -> None:
    """List the grants."""

    def cells(each: Object) -> Sequence[object]:
        terms = each["selector"]
        risk = "none" if terms.get("effects_within") == [] else terms.get("max_risk", "any")
        inbound = " ".join(f"{it['binding']}={','.join(it['events'])}" for it in each["inbound"])
        name = each["connector"] + ("" if each.get("defined", True) else " (no definition)")
        return name, risk, terms.get("idempotency", "any"), inbound

    found = ask("GET", "grants")["grants"]
    show(found, as_json, "CONNECTOR MAX-RISK IDEMPOTENCY INBOUND", cells, "Nothing is granted.")


@grant.command("set")
@_with_terms
def set_grant(connector: str, **terms: Any) -> None:
    """Make or change the grant for a connector, or for `workflow.ID`."""
    changed = _changed(connector, **terms)
    sides = ask("POST", "grants", "preview", body=changed)
    ask("PUT", "grants", connector, body=changed)
    every = count(len(sides["admits"]) + len(sides["refuses"]), "operation")
    out(f"The grant for {connector} admits {len(sides['admits'])} of {every}.")


@grant.command()
@_with_terms
@json_flag
def preview(connector: str, as_json: bool, **terms: Any) -> None:
    """List what the grant would admit after `set` with these options. Nothing changes."""
    admits = ask("POST", "grants", "preview", body=_changed(connector, **terms))["admits"]
    shown = ("id", "direction", "risk", "idempotency")
    header = "OPERATION DIRECTION RISK IDEMPOTENCY"
    show(admits, as_json, header, lambda each: [*map(each.get, shown)], "It admits no operation.")


@grant.command()
@click.argument("connector")
def remove(connector: str) -> None:
    """Withdraw a grant. Its calls and events are refused from then on."""
    ask("DELETE", "grants", connector)
    out(f"Removed the grant for {connector}.")


def _changed(
    connector: str,
    max_risk: str | None,
    idempotency: str | None,
    inbound: Sequence[str],
    no_inbound: bool,
) -> Object:
    stored = {each["connector"]: each for each in ask("GET", "grants")["grants"]}
    if connector not in stored and max_risk is None:
        raise UserError("a new grant needs --max-risk; `low` admits only reads")
    terms: Object = stored.get(connector, {"connector": connector, "selector": {}})
    if max_risk == "none":
        terms["selector"] |= {"max_risk": "low", "effects_within": []}
    elif max_risk:
        effects = terms["selector"].get("effects_within") or None
        terms["selector"] |= {"max_risk": max_risk, "effects_within": effects}
    if idempotency:
        terms["selector"]["idempotency"] = None if idempotency == "any" else idempotency
    if inbound or no_inbound:
        terms["inbound"] = [_inbound(connector, text) for text in inbound]
    return terms


def _inbound(connector: str, text: str) -> Object:
    binding, equals, events = map(str.strip, text.partition("="))
    if equals:
        return {"binding": binding, "events": [each.strip() for each in events.split(",")]}
    channels = ask("GET", "catalogue", "connectors", connector, "channels")["channels"]
    every = [event for each in channels if each["name"] == binding for event in each["events"]]
    return {"binding": binding, "events": every}
