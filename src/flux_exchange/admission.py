"""The checks that a call must pass before it is built. Credentials are read only after a grant."""

from collections.abc import Mapping

from flux_connectors.calling import lacking
from flux_connectors.setting_values import Connection
from flux_exchange import connections
from flux_exchange.connections import UNLABELLED, Instance
from flux_exchange.exchange import Exchange, Target
from flux_exchange.grants import Facts, Grant
from flux_exchange.problems import refusal
from flux_exchange.storage.database import Transaction


def check_runtime(target: Target, called: str) -> None:
    if (runtime := target.provider.runtime) != "http":
        message = f"{target.provider.id} needs the runtime `{runtime}`, which is not served here"
        raise refusal("runtime_refused", called, message)


def check_grant(grants: Mapping[str, Grant], connector: str, facts: Facts, called: str) -> None:
    if connector not in grants or not grants[connector].admits(facts):
        declared = f"{facts.risk} risk, {facts.idempotency}"
        message = f"no grant for {connector} admits {facts.id} ({declared})"
        raise refusal("not_granted", called, message)


def supplies(
    db: Transaction, exchange: Exchange, target: Target, instance: Instance, called: str
) -> Connection:
    """The decrypted connection. Raises `Problem` if it lacks something that the operation needs."""
    connection = connections.unseal(db, exchange.vault, instance.id)
    if lack := lacking(target.provider, target.operation, connection):
        route = f"/api/connections/{instance.connector}"
        if label_of(instance, connections.instances(db, instance.tenant, instance.connector)):
            route += f"/instances/{instance.label}"
        if lack.kind == "setting":
            route += f"/settings/{lack.service}/{lack.name}"
        raise refusal("refused", called, lack.message, supply_at=route)
    return connection


def label_of(instance: Instance, among: list[Instance]) -> str | None:
    """None for one that was given no label, and needs none."""
    return None if len(among) == 1 and instance.label == UNLABELLED else instance.label
