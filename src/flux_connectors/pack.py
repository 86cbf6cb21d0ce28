"""Connector operations as Flux tools. Each call crosses the dispatcher and the network guard."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.exceptions import Denied, InDoubt, InvalidValue, UserError
from flux.journal.records import Subject
from flux.lang.effects import RISKS, Effect
from flux.net.messages import Fetch, Fetched
from flux.net.urls import parse_url
from flux.ops.web.failures import failure_of
from flux.ops.web.ops import shortened
from flux.values import Object, suggestion
from flux_connectors import calling, definition
from flux_connectors.building.emitter import description_of, name_of
from flux_connectors.calling.credentials import secret_values, user_setting
from flux_connectors.calling.sending import SendError
from flux_connectors.definition import Provider
from flux_connectors.inputs import input_schema
from flux_connectors.setting_values import Connection

Store: TypeAlias = Callable[[Provider], Connection]
"""Gives a connection at each call, so a credential can change while the host runs."""


def tool_pack(providers: Iterable[Provider], store: Store) -> list[Operation]:
    """For `Flux(operations=…)`. A model is offered a provider's under the provider's id."""
    tools: dict[str, Operation] = {}
    for provider in providers:
        for operation in provider.operations:
            tool = _tool(provider, operation, store)
            if tools.setdefault(tool.name, tool) is not tool:
                raise UserError(f"two operations would both be called '{tool.name}'")
    return list(tools.values())


def from_environment(
    settings: Mapping[str, Mapping[str, str]] = {}, environ: Mapping[str, str] = os.environ
) -> Store:
    """Reads the variables that a definition names. `settings` go by provider, then by name."""

    def first(names: Iterable[str]) -> str:
        return next((environ[name] for name in names if environ.get(name)), "")

    def connection(provider: Provider) -> Connection:
        given = settings.get(provider.id, {})
        known = [each.name for each in provider.config if not each.secret]
        if name := min(given.keys() - known, default=None):
            raise InvalidValue(f"{provider.id} has no setting '{name}'{suggestion(name, known)}")
        values = {}
        for credential in provider.auth:
            for service in {each.service for each in provider.operations}:
                if user := first(credential.user_env):
                    setting = user_setting(provider, service, credential)
                    values[setting.service, setting.binds] = user
        values |= {(s.service, s.binds): given[s.name] for s in provider.config if s.name in given}
        return Connection({each.name: first(each.env) for each in provider.auth}, values)

    return connection


def _tool(provider: Provider, operation: definition.Operation, store: Store) -> Operation:
    is_read = operation.direction == "read"

    def host(arguments: Object) -> list[Subject]:
        address = calling.address_of(provider, operation.service, store(provider))
        return [Subject("host", parse_url(address).host)]

    async def perform(call: Call) -> Object:
        connection = store(provider)
        for name, value in secret_values(provider, connection):
            call.run.secrets.register(name, value)
        send = partial(_send, call)
        try:
            reply = await calling.call(provider, operation, call.arguments, connection, send)
        except SendError as error:
            if error.sent and not is_read:
                raise InDoubt(str(error)) from None
            raise
        if calling.has_failed(operation, reply):
            raise failure_of(
                call.operation.name, reply, call.run.secrets, idempotent=operation.is_idempotent
            )
        return reply

    # `network` would make a read an effect, which waits for a batch. Its host is still judged.
    effects: set[Effect] = {"read"} if is_read else {"network", "send_external"}
    effects |= {each for each in operation.semantic_effects if each != "network"}
    name = name_of(provider, operation)
    return Operation(
        name=name.replace("-", "."),
        alias_of=name,
        description=description_of(operation),
        schema=input_schema(provider, operation),
        perform=perform,
        returns="object",
        group=provider.id if operation.expose else None,
        effects=frozenset(effects),
        risk=RISKS[operation.risk],
        idempotency=operation.idempotency,
        subjects=host,
        view=shortened,
        unredacted_fields=("status",),
        default="allow" if is_read and operation.risk == "low" else "ask",
    )


async def _send(call: Call, request: Fetch) -> Fetched:
    """Nobody can be asked in the middle of a call, so a rule about a redirect's host refuses it."""
    url = parse_url(request.url)
    if (subject := Subject("host", url.host)) not in call.subjects:
        verdict = call.run.gate.decide(call.operation, [subject])
        if verdict.decision != "allow":
            raise Denied(f"{url.host} is not allowed ({verdict.rule})")
    grants = call.run.settings.grants_at(url.origin, url.host)
    return await call.run.system.fetch(replace(request, grants=grants))
