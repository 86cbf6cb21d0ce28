"""The kinds of channel. Each is imported only by an app that declares one."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, cast

from flux.exceptions import ConfigurationError
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.services.apps.app import App

_KINDS = {
    "cli": "cli:Cli",
    "schedule": "schedule:Schedule",
    "cron": "schedule:Schedule",
    "webhook": "webhook:Webhook",
    "http": "webhook:Webhook",
    "a2a": "a2a:A2a",
    "slack": "slack:Slack",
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
    """The connector channel is in a package above this one, so it comes by an entry point."""
    if (kind := settings.get("kind", name)) in _KINDS:
        return cast(Channel, resolve_name(f"{__name__}.{_KINDS[kind]}")(name, settings))
    from importlib.metadata import entry_points

    for entry in entry_points(group="flux.channels", name=kind):
        return cast(Channel, entry.load()(name, settings))
    raise ConfigurationError(f"an app cannot run the kind '{kind}'")
