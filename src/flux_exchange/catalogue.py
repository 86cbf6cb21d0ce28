"""A tenant's catalogue: each granted operation on each complete connection, in a stable order."""

from collections.abc import Iterator
from contextlib import suppress

from flux.values import Object, digest
from flux_connectors.building.emitter import description_of
from flux_connectors.calling import lacking
from flux_connectors.definition import DEFAULT, fields_of
from flux_connectors.inputs import input_schema
from flux_exchange import connections
from flux_exchange.admission import label_of
from flux_exchange.exchange import Exchange, Target
from flux_exchange.grants import Facts, grants_of
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Transaction
from flux_exchange.workflows import entries, store


def catalogue(db: Transaction, exchange: Exchange, tenant: str) -> Object:
    listed = [*_operations(db, exchange, tenant), *_workflows(db, exchange, tenant)]
    listed.sort(key=lambda entry: (entry["id"], entry["connection"] or ""))
    return {
        "generation": f"sha256:{digest(listed)}",
        "idempotency_keys": True,
        "operations": listed,
    }


def _operations(db: Transaction, exchange: Exchange, tenant: str) -> Iterator[Object]:
    for connector, grant in grants_of(db, tenant).items():
        provider = exchange.providers.get(connector)
        if provider is None or provider.runtime != "http":
            continue
        admitted = [it for it in provider.operations if grant.admits(Target(provider, it).facts)]
        instances = connections.instances(db, tenant, connector) if admitted else []
        for instance in instances:
            connection = connections.unseal(db, exchange.vault, instance.id)
            for operation in admitted:
                if not lacking(provider, operation, connection):
                    yield _entry(Target(provider, operation).facts) | {
                        "connector": connector,
                        **fields_of(operation, "service", "direction", "expose"),
                        "description": description_of(operation),
                        "input_schema": input_schema(provider, operation),
                        "connection": label_of(instance, instances),
                    }


def _workflows(db: Transaction, exchange: Exchange, tenant: str) -> Iterator[Object]:
    for version in store.latest_versions(db, tenant):
        with suppress(Problem):
            entries.admit(db, exchange, tenant, version, None)
            yield _entry(entries.facts_of(version)) | {
                "connector": entries.connector_of(version),
                "service": DEFAULT,
                "description": version.title,
                "direction": version.contract.direction,
                "expose": True,
                "input_schema": version.contract.input_schema,
                "connection": None,
            }


def _entry(facts: Facts) -> Object:
    shown = fields_of(facts, "id", "risk", "idempotency")
    return shown | {"effects": sorted(facts.effects), "effects_derived": True, "admitted": True}
