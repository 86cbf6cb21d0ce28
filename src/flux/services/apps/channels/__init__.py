"""The kinds of channel. Each is imported only by an app that declares one."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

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
    channel: Channel = _class_of(settings.get("kind", name))(name, settings)
    return channel


def _class_of(kind: str) -> Any:
    """The connector channel is in a package above this one, so it comes by an entry point."""
    if kind in _KINDS:
        module, _, attribute = _KINDS[kind].partition(".")
        return getattr(import_module(f"{__name__}.{module}"), attribute)
    from importlib.metadata import entry_points

    for entry in entry_points(group="flux.channels", name=kind):
        return entry.load()
    raise ConfigurationError(f"an app cannot run the kind '{kind}'")
