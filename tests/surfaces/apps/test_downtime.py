"""What a channel says of the time in which its app did not listen."""

import asyncio
from datetime import UTC, datetime

from flux.host.driver import Driver
from flux.services.apps import App
from flux.services.apps.app import origin_of
from flux.services.apps.channels import schedule
from flux.services.apps.config import AppConfig
from tests.support.slack import APP_TOKEN, BOT_TOKEN, FakeSlack

HOURLY = 'channel c\n  kind "cron"\n  schedule "0 * * * *"\n\n'
SLACK = 'channel c\n  kind "slack"\n  bot_token secret "BOT"\n  app_token secret "APP"\n'
JOURNEY = 'trigger t\n  on "c"\n  run j\n\njourney j\n  flow\n    return 1\n'


def app_of(host, project, source):
    file = str(project.root / "app.flux")
    config = AppConfig(host, host.load(source + JOURNEY, file))
    return App(host, Driver(host, origin_of(file)), config)


def test_a_tick_that_is_due_within_a_second_is_not_reported_as_missed(project, monkeypatch, capsys):
    async def start_at(now):
        monkeypatch.setattr(schedule, "_now", lambda: now)
        async with project.host() as host, app_of(host, project, HOURLY).running():
            pass

    for second in (0, 59):
        asyncio.run(start_at(datetime(2030, 1, 1, 0, 59, second, 500, tzinfo=UTC)))
    assert "missed" not in capsys.readouterr().err


def test_missed_ticks_are_reported_once_and_not_run(project, monkeypatch, capsys):
    def set_clock(hour, minute, day=1):
        now = datetime(2030, 1, day, hour, minute, 0, 500, tzinfo=UTC)
        monkeypatch.setattr(schedule, "_now", lambda: now)

    async def start_at(*time, wake_at=None):
        set_clock(*time)
        async with project.host() as host, (app := app_of(host, project, HOURLY)).running():
            if wake_at:
                warned, warn = asyncio.Event(), app.warn
                app.warn = lambda problem: (warn(problem), warned.set())
                set_clock(*wake_at)
                await asyncio.wait_for(warned.wait(), 30)
                await app.settled()
        return " ".join(capsys.readouterr().err.split()).removeprefix("channel c missed ")

    async def main():
        asleep = "2 ticks while the app was held up, the last at 2030-01-01T04:00:00Z"
        assert await start_at(0, 30) == ""
        down = "1 tick while the app was down, the last at 2030-01-01T01:00:00Z"
        assert await start_at(1, 0) == down
        assert await start_at(1, 30, wake_at=(4, 30)) == asleep
        assert (await start_at(5, 30)).startswith("3 ticks while the app was down")
        assert await start_at(5, 40) == ""
        assert (await start_at(0, 0, 9)).startswith("100 or more ticks")

    monkeypatch.setattr(schedule, "_LONGEST_SLEEP", 0.001)
    asyncio.run(main())
    assert (
        sum(project.store.opened(i.session, i.run).event == "tick" for i in project.store.runs())
        == 1
    )


def test_slack_says_since_when_messages_may_be_lost(project, capsys):
    async def start():
        source = SLACK + '  allow_users ["U1"]\n\n'
        async with project.host() as host, app_of(host, project, source).running():
            return " ".join(capsys.readouterr().err.split())

    async def main():
        async with FakeSlack() as slack:
            project.env |= {"BOT": BOT_TOKEN, "APP": APP_TOKEN, "SLACK_API_URL": slack.url}
            return await start(), await start()

    first, second = asyncio.run(main())
    assert "may be lost" not in first
    assert second.startswith("channel c stopped at 20") and "may be lost" in second
