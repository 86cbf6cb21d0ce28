"""Routes for connections. Credentials and settings go in, and no route reads one back."""

from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, Request
from msgspec import Struct

from flux.http import json_body
from flux.values import Object
from flux_connectors.definition import DEFAULT, Provider, fields_of
from flux_exchange import connection_inputs, connections
from flux_exchange.connections import UNLABELLED, Instance
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service, describes
from flux_exchange.storage.database import Transaction

router = APIRouter()
_one = APIRouter()


class Supplied(Struct, forbid_unknown_fields=True):
    field: str
    value: str
    service: str = DEFAULT


class NewConnection(Struct, forbid_unknown_fields=True):
    credentials: dict[str, str] = {}
    settings: list[Supplied] = []


class Label(Struct, forbid_unknown_fields=True):
    label: str


class Value(Struct, forbid_unknown_fields=True):
    value: str


class _Named(Struct, frozen=True):
    """The connection that an operator's path names."""

    by: Principal
    connector: str
    label: str | None

    def find(self, db: Transaction) -> Instance:
        if not connections.instances(db, self.by.tenant, self.connector):
            error = f"{self.connector} has no connection"
            raise Problem(404, error=error, connector=self.connector, code="disconnected")
        return connections.pick(db, self.by.tenant, self.connector, self.label)


async def _named(by: Operator, connector: str, label: str | None = None) -> _Named:
    return _Named(by, connector, label)


Named: TypeAlias = Annotated[_Named, Depends(_named)]


@router.get("/api/connections")
async def list_connections(by: Operator, exchange: Service) -> Object:
    def listed(db: Transaction) -> list[Object]:
        # One whose definition has gone is still shown, so that it can be deleted.
        return [
            _view(db, exchange.providers.get(each.connector, Provider(id="", base_url="")), each)
            for each in connections.instances(db, by.tenant)
        ]

    return {"connections": await exchange.database.run(listed)}


@_one.get("")
async def show_connection(named: Named, exchange: Service) -> Object:
    provider = exchange.provider(named.connector)
    return await exchange.database.run(lambda db: _view(db, provider, named.find(db)))


@_one.post("", status_code=201, openapi_extra=describes(NewConnection))
async def create_connection(request: Request, named: Named, exchange: Service) -> Object:
    provider, body = exchange.provider(named.connector), await json_body(request, NewConnection)
    if provider.default_auth and not body.credentials:
        names = ", ".join(each.name for each in provider.auth)
        raise Problem(422, error=f"a connection to {provider.id} needs a credential: {names}")

    def create(db: Transaction) -> Object:
        made = connections.create(db, named.by, provider.id, named.label or UNLABELLED)
        for name, value in body.credentials.items():
            connection_inputs.check_credential(provider, name, value)
            connections.put_credential(db, exchange.vault, named.by, made, name, value)
        for given in body.settings:
            setting = connection_inputs.setting_of(provider, given.service, given.field)
            connections.put_setting(db, exchange.vault, named.by, made, setting, given.value)
            connection_inputs.check_value(provider, setting, given.value)
        return _view(db, provider, made)

    return await exchange.database.run(create)


@_one.put("", openapi_extra=describes(Label))
async def rename_connection(request: Request, named: Named, exchange: Service) -> Object:
    provider, body = exchange.provider(named.connector), await json_body(request, Label)
    return await exchange.database.run(
        lambda db: _view(db, provider, connections.rename(db, named.by, named.find(db), body.label))
    )


@_one.delete("", status_code=204)
async def delete_connection(named: Named, exchange: Service) -> None:
    await exchange.database.run(lambda db: connections.delete(db, named.by, named.find(db)))


@_one.post("/credentials/{name}", status_code=201, openapi_extra=describes(Value))
@_one.put("/credentials/{name}", openapi_extra=describes(Value))
async def store_credential(request: Request, named: Named, exchange: Service, name: str) -> Object:
    """PUT rotates one that is held, and POST adds one that is not."""
    provider, body = exchange.provider(named.connector), await json_body(request, Value)
    connection_inputs.check_credential(provider, name, body.value)

    def store(db: Transaction) -> Object:
        instance = named.find(db)
        match request.method, name in connections.held(db, instance.id):
            case "PUT", False:
                raise Problem(404, error=f"{instance} holds no {name} to rotate; add it instead")
            case "POST", True:
                raise Problem(409, error=f"{instance} already holds {name}; rotate it instead")
        connections.put_credential(db, exchange.vault, named.by, instance, name, body.value)
        return _view(db, provider, instance)

    return await exchange.database.run(store)


@_one.get("/settings")
async def list_settings(named: Named, exchange: Service) -> Object:
    view = await show_connection(named, exchange)
    return {key: view[key] for key in ("connector", "label", "settings")}


@_one.get("/settings/{service}/{binds}")
async def show_setting(named: Named, exchange: Service, service: str, binds: str) -> Object:
    provider = exchange.provider(named.connector)
    setting = connection_inputs.setting_of(provider, service, binds)
    supplied = await exchange.database.run(lambda db: connections.supplied(db, named.find(db)))
    return connection_inputs.described(provider, setting) | {"set": (service, binds) in supplied}


@_one.put("/settings/{service}/{binds}", openapi_extra=describes(Value))
async def set_setting(
    request: Request, named: Named, exchange: Service, service: str, binds: str
) -> Object:
    provider, body = exchange.provider(named.connector), await json_body(request, Value)
    setting = connection_inputs.setting_of(provider, service, binds)

    def store(db: Transaction) -> None:
        connections.put_setting(db, exchange.vault, named.by, named.find(db), setting, body.value)
        connection_inputs.check_value(provider, setting, body.value)

    await exchange.database.run(store)
    return connection_inputs.described(provider, setting) | {"set": True}


@_one.delete("/settings/{service}/{binds}", status_code=204)
async def clear_setting(named: Named, exchange: Service, service: str, binds: str) -> None:
    setting = connection_inputs.setting_of(exchange.provider(named.connector), service, binds)
    await exchange.database.run(
        lambda db: connections.clear_setting(db, named.by, named.find(db), setting)
    )


def _view(db: Transaction, provider: Provider, instance: Instance) -> Object:
    held, supplied = connections.held(db, instance.id), connections.supplied(db, instance)
    home = f"tenants/{instance.tenant}/{provider.authority}/@instances/{instance.id}"
    ways = [way.credentials for way in provider.default_auth]
    nearest = min(ways, key=lambda way: (len(set(way) - held), held.isdisjoint(way)), default=())
    return {
        **fields_of(instance, "connector", "label", "id"),
        "defined": bool(provider.id),
        "needs_credentials": [name for name in nearest if name not in held],
        **fields_of(provider, "vendor", "authority"),
        "credentials": [
            {
                "name": each.name,
                "address": f"{home}/{each.name.removeprefix(f'{provider.id}.')}",
                "held": each.name in held,
            }
            for each in provider.auth
        ],
        "settings": [
            connection_inputs.described(provider, each)
            | {"set": (each.service, each.binds) in supplied}
            for each in connection_inputs.settings_of(provider)
        ],
    }


router.include_router(_one, prefix="/api/connections/{connector}")
router.include_router(_one, prefix="/api/connections/{connector}/instances/{label}")
