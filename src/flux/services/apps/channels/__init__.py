"""The kinds of channel. Each is imported only by an app that declares one."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from flux.exceptions import ConfigurationError
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.services.apps.app import App

_KINDS = {
    "cli": "cli.Cli",
    "schedule": "schedule.Schedule",
    "cron": "schedule.Schedule",
    "webhook": "webhook.Webhook",
    "http": "webhook.Webhook",
    "a2a": "a2a.A2a",
    "slack": "slack.Slack",
    "connector": "connector.Connector",
}


class Channel(Protocol):
    """A channel. `Kind(name, settings)` checks its settings, secrets filled in, and does no IO."""

    def listen(self, app: App) -> AbstractAsyncContextManager[None]:
        """Entering binds or connects, or raises `UserError`. Within, it calls `app.deliver`."""

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        """`reply_to` is what it gave to `deliver`, or None if the run did not come from it.

        A worker sends without ever listening. Raises `RunError` if it fails.
        """


def channel_of(name: str, settings: Object) -> Channel:
    kind = settings.get("kind", name)
    if kind not in _KINDS:
        raise ConfigurationError(f"an app cannot run the kind '{kind}'")
    module, _, attribute = _KINDS[kind].partition(".")
    channel: Channel = getattr(import_module(f"{__name__}.{module}"), attribute)(name, settings)
    return channel
