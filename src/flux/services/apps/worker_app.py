"""An app as a worker has it: rebuilt from a record and the environment, and never listening."""

from datetime import UTC, datetime
from functools import lru_cache

from msgspec import json
from msgspec.structs import replace

from flux.exceptions import UserError
from flux.host.driver import Driver
from flux.host.host import Host
from flux.host.kinds import AppRun, kind_of
from flux.host.options import RunOptions
from flux.journal.records import Opened, Persona
from flux.lang.check import load
from flux.services.apps.app import App
from flux.services.apps.config import AppConfig
from flux.values import Json, Object, to_json


def options_for(host: Host, driver: Driver, opened: Opened) -> RunOptions:
    """The options that a recorded run needs: its app's, or else the host's."""
    if not isinstance(kind_of(opened), AppRun):
        return host.options
    personas = to_json(opened.personas)
    return _app(host, driver, opened.file, opened.source, opened.caller, personas).options


def spec_of(app: App, channel: str) -> Object:
    """All that `fire` needs to know of a schedule."""
    program = app.config.program
    return {
        "app": [program.file, program.source, app.options.caller, to_json(app.config.personas)],
        "channel": channel,
        "workspace": app.host.workspace,
    }


async def fire(host: Host, driver: Driver, spec: Object, at: str) -> None:
    """Deliver a schedule's event for the moment `at`, which is in ISO 8601."""
    if spec["workspace"] != host.workspace:
        raise UserError(f"it works in {spec['workspace']}; start a worker there")
    app = _app(host, driver, *spec["app"])
    await host.prepare(app.options)
    event, payload, id = tick(spec["channel"], datetime.fromisoformat(at))
    app.started.set()  # No channel listens here, so there is none to wait for.
    await app.deliver(spec["channel"], event, payload, id=id)


def tick(channel: str, moment: datetime) -> tuple[str, Json, str]:
    """The name, the payload and the id of a schedule's event."""
    at = f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return "tick", {"at": at, "name": channel}, at


def rebuilt(host: Host, file: str, source: str, personas: dict[str, Persona]) -> AppConfig:
    # The app checked its program before it recorded anything.
    return AppConfig(host, load(source, file, None), personas)


@lru_cache(maxsize=16)
def _app(host: Host, driver: Driver, file: str, source: str, caller: str, personas: str) -> App:
    config = rebuilt(host, file, source, json.decode(personas, type=dict[str, Persona]))
    return App(host, driver, config, options=replace(host.options, caller=caller))
