"""Routes that describe the connectors. They are the same for every tenant, so they are public."""

from fastapi import APIRouter
from msgspec import to_builtins

from flux.values import Object
from flux_connectors.definition import Credential, Operation, Provider, fields_of
from flux_exchange import connection_inputs
from flux_exchange.routes.access import Service

router = APIRouter(prefix="/api/catalogue/connectors")


@router.get("")
async def list_connectors(exchange: Service) -> Object:
    return {
        "connectors": [
            fields_of(each, "id", "vendor", "description", "authority", "runtime", "verify")
            | {"operation_count": len(each.operations), "channel_count": len(each.channels)}
            for _, each in sorted(exchange.providers.items())
        ]
    }


@router.get("/{connector}/operations")
async def declared_operations(exchange: Service, connector: str) -> Object:
    operations = exchange.provider(connector).operations
    return {"connector": connector, "operations": [*map(operation_entry, operations)]}


@router.get("/{connector}/credentials")
async def declared_credentials(exchange: Service, connector: str) -> Object:
    """All that a connection may be given: its credentials, and its settings."""
    provider = exchange.provider(connector)
    return {
        "connector": connector,
        "authority": provider.authority,
        "credentials": [_credential_entry(provider, each) for each in provider.auth],
        "settings": [
            connection_inputs.described(provider, it)
            for it in connection_inputs.settings_of(provider)
        ],
    }


@router.get("/{connector}/channels")
async def declared_channels(exchange: Service, connector: str) -> Object:
    shown = ("name", "service", "transport", "description", "events", "setup")
    channels = [fields_of(each, *shown) for each in exchange.provider(connector).channels]
    return {"connector": connector, "channels": to_builtins(channels)}


def operation_entry(operation: Operation) -> Object:
    shown = ("id", "service", "description", "direction", "risk", "idempotency", "expose")
    return fields_of(operation, *shown, "semantic_effects") | {"effects": ["network"]}


def _credential_entry(provider: Provider, credential: Credential) -> Object:
    entry: Object = to_builtins(fields_of(credential, "name", "scheme", "env", "user_env"))
    entry |= {"label": credential.name, "help": credential.description, "docs_url": None}
    for field in provider.config:
        if field.binds == f"credential.{credential.name}":
            entry |= fields_of(field, "label", "help", "docs_url")
    return entry
