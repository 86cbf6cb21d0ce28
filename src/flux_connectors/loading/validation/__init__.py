"""Checks across a definition's keys. Each runs whatever the others found."""

from collections.abc import Sequence

from flux_connectors.definition import Channel, Event, Operation, Provider, Setting
from flux_connectors.loading.problems import Report
from flux_connectors.loading.validation.channels import check_channel, check_event
from flux_connectors.loading.validation.operations import check_operation
from flux_connectors.loading.validation.providers import check_credential, check_provider
from flux_connectors.loading.validation.scope import Scope, keyed
from flux_connectors.loading.validation.settings import check_settings


def check(provider: Provider, operations: Sequence[tuple[str, Operation]], report: Report) -> None:
    """`operations` are the provider's, each with the key that it was written at."""
    scope = Scope(provider, report)
    events, channels = keyed("events", provider.events), keyed("channels", provider.channels)
    check_provider(scope)
    for key, credential in keyed("auth", provider.auth):
        check_credential(scope, key, credential)
    check_settings(scope)
    for key, operation in operations:
        check_operation(scope, key, operation)
    for key, event in events:
        check_event(scope, key, event)
    for key, channel in channels:
        check_channel(scope, key, channel)

    report.distinct(((f"{key}.id", each.id) for key, each in operations), "id")
    others: list[tuple[str, Setting | Event | Channel]] = [*events, *channels]
    others += keyed("config", provider.config)
    ids = {(each.service, each.id): f"{key}.id" for key, each in operations}
    for service in scope.services:
        names = [(key, name) for (own, name), key in ids.items() if own == service]
        names += [(f"{key}.name", each.name) for key, each in others if each.service == service]
        report.distinct(names, "name")
