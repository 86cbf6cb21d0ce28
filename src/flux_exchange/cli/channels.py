"""`flux exchange channel`."""

from collections.abc import Sequence

import click

from flux.present.terminal import err, out, out_json
from flux.values import Object
from flux_exchange.cli.client import ask, json_flag, label_option, show


@click.group()
def channel() -> None:
    """Receive vendors' events."""


@channel.command("list")
@json_flag
def list_channels(as_json: bool) -> None:
    """List the channels, and how each is doing."""

    def cells(each: Object) -> Sequence[object]:
        through, note = f"{each['connector']}/{each['connection']}", each.get("reason")
        return each["id"], through, each["binding"], each["status"], note or each.get("url")

    found = ask("GET", "channels")["channels"]
    show(found, as_json, "ID CONNECTION BINDING STATUS DETAIL", cells, "No channels.")


@channel.command()
@click.argument("connector")
@click.argument("binding")
@click.option("--event", "events", multiple=True, help="Take this one, and not the defaults.")
@label_option
@json_flag
def create(
    connector: str, binding: str, events: Sequence[str], label: str | None, as_json: bool
) -> None:
    """Open one of a connector's channels. Its id, and nothing else, goes to stdout."""
    body = {"connector": connector, "binding": binding, "connection": label}
    made = ask("POST", "channels", body=body | {"events": events or None})
    if as_json:
        out_json(made)
        return
    out(made["id"])
    if "url" in made:
        err(f"Have the vendor send its webhooks to {made['url']}")
    if "reason" in made:
        err(f"warning: it is {made['status']}: {made['reason']}", "yellow")


@channel.command()
@click.argument("id")
def delete(id: str) -> None:
    """Close a channel, and erase its stored events."""
    ask("DELETE", "channels", id)
    out(f"Deleted {id}.")
