"""`flux exchange account`, and the record of what the accounts did. A token is printed once."""

import time
from collections.abc import Sequence

import click

from flux.present.terminal import err, out, out_json
from flux.values import Object
from flux_exchange.cli.client import ask, json_flag, show


@click.group()
def account() -> None:
    """Make and revoke the service accounts that agents call with."""


@account.command("list")
@json_flag
def list_accounts(as_json: bool) -> None:
    """List the service accounts."""
    found, none = ask("GET", "service-accounts")["service_accounts"], "No service accounts."
    show(found, as_json, "ID EXPIRES", lambda it: (it["id"], _moment(it["expires_at"])), none)


@account.command()
@click.argument("id")
@click.option("--days", type=click.IntRange(1, 365), default=90, show_default=True)
@json_flag
def create(id: str, days: int, as_json: bool) -> None:
    """Make a service account. Its token, and nothing else, goes to stdout."""
    body = {"id": id, "expires_at": int(time.time()) + days * 86_400}
    made = ask("POST", "service-accounts", body=body)
    if as_json:
        out_json(made)
    else:
        err("Give this to Flux as FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN. It is shown only once.")
        out(made["token"])


@account.command()
@click.argument("id")
def revoke(id: str) -> None:
    """Delete a service account. Its token stops working at once."""
    ask("DELETE", "service-accounts", id)
    out(f"Revoked {id}.")


@click.command()
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--before", type=click.IntRange(1), metavar="ID", help="Only those before this one.")
@json_flag
def executions(limit: int, before: int | None, as_json: bool) -> None:
    """List the latest calls, without their inputs or results."""
    shown = ("principal", "operation", "connection", "outcome", "status", "took_ms")

    def cells(each: Object) -> Sequence[object]:
        return each["id"], _moment(each["at_ms"] // 1000), *(each[key] for key in shown)

    query = f"?limit={limit}" + (f"&before={before}" if before else "")
    found = ask("GET", "executions", query=query)["executions"]
    show(found, as_json, "ID AT BY OPERATION CONNECTION OUTCOME STATUS MS", cells, "No executions.")


def _moment(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
