"""The schedule channel: a cron line, in UTC. A moment is its event's id, so it fires once."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

from cronsim import CronSim, CronSimError

from flux.exceptions import ConfigurationError, FluxError, InvalidValue
from flux.services.apps.app import App
from flux.services.apps.worker_app import spec_of, tick
from flux.values import Json, Object

_LONGEST_SLEEP = 30
"""In seconds. The clock may be set, or the machine suspended, while it sleeps."""
_MOST_COUNTED = 100
"""How many missed moments are counted."""
_SINCE = "since"
"""The id of the notes that say up to when missed moments have been reported."""


class Schedule:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._cron = name, settings["schedule"]
        try:
            if self._next(_now()) is None:
                raise CronSimError("it never comes")
        except CronSimError as error:
            problem = f"'{self._cron}' is no schedule: {str(error).lower()}"
            raise ConfigurationError(problem) from None

    @asynccontextmanager
    async def listen(self, app: App) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if not await app.driver.schedule(self._name, self._cron, spec_of(app, self._name)):
                now = _now()
                self._report_downtime(app, now)
                stack.callback(asyncio.create_task(self._tick(app, now)).cancel)
            yield

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        raise InvalidValue(f"'{self._name}' is a schedule, and nothing can be sent on it")

    async def _tick(self, app: App, last: datetime) -> None:
        """Moments that pass while the app is down or asleep are reported, and not made up for."""
        while moment := self._next(last):
            while (left := (moment - _now()).total_seconds()) > 0:
                await asyncio.sleep(min(left, _LONGEST_SLEEP))
            event, payload, id = tick(self._name, moment)
            try:
                await app.deliver(self._name, event, payload, id=id)
            except FluxError as error:
                problem = app.host.secrets.redact(str(error))
                logging.getLogger("flux").error("channel %s missed %s: %s", self._name, id, problem)
            last = max(moment, _now())
            self._report(app, self._between(moment, last), "the app was held up")

    def _report_downtime(self, app: App, now: datetime) -> None:
        noted, missed = app.noted(self._name, _SINCE) or {}, []
        if is_known := noted.get("schedule") == self._cron:
            for moment in self._between(datetime.fromisoformat(noted["at"]), now):
                if app.noted(self._name, tick(self._name, moment)[2]) is not None:
                    break
                missed.append(moment)
            self._report(app, missed, "the app was down")
        if missed or not is_known:
            app.note(self._name, _SINCE, {"schedule": self._cron, "at": now.isoformat()})

    def _report(self, app: App, missed: list[datetime], why: str) -> None:
        if missed:
            count = f"{len(missed)}{' or more' * (len(missed) == _MOST_COUNTED)}"
            ticks, at = "tick" + "s" * (len(missed) > 1), tick(self._name, missed[0])[2]
            app.warn(f"channel {self._name} missed {count} {ticks} while {why}, the last at {at}")

    def _between(self, after: datetime, until: datetime) -> list[datetime]:
        """The moments after the one time and up to the other, the latest first."""
        next_second = until.replace(microsecond=0) + timedelta(seconds=1)
        earlier = CronSim(self._cron, next_second, reverse=True)
        return list(islice(takewhile(lambda moment: moment > after, earlier), _MOST_COUNTED))

    def _next(self, after: datetime) -> datetime | None:
        return next(CronSim(self._cron, after), None)


def _now() -> datetime:
    return datetime.now(UTC)
