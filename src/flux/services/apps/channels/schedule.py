"""The schedule channel: a cron line, in UTC. A moment is its event's id, so it fires once."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from flux.exceptions import ConfigurationError, FluxError, InvalidValue
from flux.services.apps.app import App
from flux.services.apps.worker_app import spec_of, tick
from flux.values import Json, Object

_LONGEST_SLEEP = 30
"""In seconds. The clock may be set, or the machine suspended, while it sleeps."""


class Schedule:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._cron = name, settings["schedule"]
        try:
            if self._next(datetime.now(UTC)) is None:
                raise CronSimError("it never comes")
        except CronSimError as error:
            problem = f"'{self._cron}' is no schedule: {str(error).lower()}"
            raise ConfigurationError(problem) from None

    @asynccontextmanager
    async def listen(self, app: App) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if not await app.driver.schedule(self._name, self._cron, spec_of(app, self._name)):
                stack.callback(asyncio.create_task(self._tick(app)).cancel)
            yield

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        raise InvalidValue(f"'{self._name}' is a schedule, and nothing can be sent on it")

    async def _tick(self, app: App) -> None:
        """Moments that pass while the app is down or asleep are not made up for."""
        moment: datetime | None = datetime.now(UTC)
        while moment and (moment := self._next(max(moment, datetime.now(UTC)))):
            while (left := (moment - datetime.now(UTC)).total_seconds()) > 0:
                await asyncio.sleep(min(left, _LONGEST_SLEEP))
            event, payload, id = tick(self._name, moment)
            try:
                await app.deliver(self._name, event, payload, id=id)
            except FluxError as error:
                problem = app.host.secrets.redact(str(error))
                logging.getLogger("flux").error("channel %s missed %s: %s", self._name, id, problem)

    def _next(self, after: datetime) -> datetime | None:
        return next(CronSim(self._cron, after), None)
