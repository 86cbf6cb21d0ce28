"""A published workflow as an operation. It starts only if every call in it would be admitted."""

import re

from flux_exchange import admission, connections
from flux_exchange.exchange import Exchange, Target
from flux_exchange.grants import Effect, Facts, grants_of
from flux_exchange.problems import Problem, refusal
from flux_exchange.storage.database import Transaction
from flux_exchange.workflows import store
from flux_exchange.workflows.checking import definition_of
from flux_exchange.workflows.store import Version


def operation_id(workflow: str) -> str:
    return f"workflow.{workflow}.run"


def connector_of(version: Version) -> str:
    return f"workflow.{version.workflow_id}"


def facts_of(version: Version) -> Facts:
    contract, id = version.contract, operation_id(version.workflow_id)
    effects: frozenset[Effect] = frozenset({"network"}) if contract.calls else frozenset()
    return Facts(id, contract.risk, contract.idempotency, effects)


def published(db: Transaction, tenant: str, operation: str, number: int | None) -> Version:
    if not (named := re.fullmatch(r"workflow\.(.+)\.run", operation)):
        raise refusal("unknown_operation", operation, "there is no such operation")
    if not (version := store.version(db, tenant, named[1], number)):
        raise refusal("unknown_operation", operation, "no such workflow version is published")
    return version


def targets_of(exchange: Exchange, version: Version) -> dict[str, Target]:
    """By the names that its source uses."""
    targets = {}
    for name, callee in version.contract.calls.items():
        target = exchange.targets.get(callee.operation)
        if target is None or definition_of(target) != callee.definition:
            message = f"{callee.operation} has changed since this was published; publish it again"
            raise refusal("contract_changed", operation_id(version.workflow_id), message)
        targets[name] = target
    return targets


def admit(
    db: Transaction, exchange: Exchange, tenant: str, version: Version, label: str | None
) -> None:
    grants, facts, connector = grants_of(db, tenant), facts_of(version), connector_of(version)
    admission.check_grant(grants, connector, facts, facts.id)
    targets = targets_of(exchange, version)
    for target in targets.values():
        admission.check_runtime(target, facts.id)
        admission.check_grant(grants, target.provider.id, target.facts, facts.id)
    if label is not None:
        raise Problem(404, error="a workflow has no connections", connector=connector, label=label)
    for name, target in targets.items():
        wanted = version.contract.calls[name].label
        instance = connections.pick(db, tenant, target.provider.id, wanted)
        admission.supplies(db, exchange, target, instance, facts.id)
