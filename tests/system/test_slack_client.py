import asyncio
import logging

import pytest

from flux.exceptions import ConfigurationError, InDoubt, RunError
from flux.integrations.slack import Slack
from flux.net.network import Network
from tests.support.slack import APP_TOKEN, BOT_TOKEN, FakeSlack, message, soon


def against_slack(scenario):
    async def main():
        async with FakeSlack() as fake:
            await scenario(fake, Slack(BOT_TOKEN, APP_TOKEN, fake.url))

    asyncio.run(main())


async def ignore(event):
    pass


async def loopback(host, port):
    return ["127.0.0.1"]


def test_only_what_was_taken_is_acknowledged_and_no_log_has_a_token(caplog):
    caplog.set_level(logging.DEBUG)

    async def take(event):
        if event["text"] == "bad":
            raise RunError(f"no room for {BOT_TOKEN}")

    async def scenario(fake, slack):
        async with slack.listening(take):
            await fake.connected()
            await fake.push(message("bad", "1.0"))
            await fake.deliver(message("good", "2.0"))
            assert fake.acks.empty()

    against_slack(scenario)
    assert "no room" in caplog.text
    assert BOT_TOKEN not in caplog.text and APP_TOKEN not in caplog.text


def test_it_reconnects_when_told_to_and_when_cut_off():
    async def scenario(fake, slack):
        async with slack.listening(ignore):
            await fake.connected()
            for interruption in (fake.refresh, fake.hang_up):
                await interruption()
                await fake.deliver(message("hi", "1.0"))

    against_slack(scenario)


def test_a_post_is_sent_again_only_if_it_was_surely_not_made():
    async def scenario(fake, slack):
        fake.troubles = ["drop", "internal_error", "not_in_channel", "ratelimited"]
        with pytest.raises(InDoubt):
            await slack.post("C1", None, "one")
        with pytest.raises(InDoubt, match="internal_error"):
            await slack.post("C1", None, "two")
        with pytest.raises(RunError, match="not_in_channel"):
            await slack.post("C1", None, "three")
        await slack.post("C1", None, "four")
        assert [(await soon(fake.posts))["text"] for _ in range(2)] == ["one", "four"]
        assert fake.posts.empty()

    against_slack(scenario)


def test_a_bad_token_is_named():
    async def scenario(fake, _):
        slack = Slack("xoxb-wrong", "xapp-wrong", fake.url)
        with pytest.raises(ConfigurationError, match=r"^Slack refused bot_token: invalid_auth$"):
            await slack.identify()
        with pytest.raises(ConfigurationError, match=r"^Slack refused app_token: invalid_auth$"):
            async with slack.listening(ignore):
                pass

    against_slack(scenario)


@pytest.mark.parametrize("host", ["127.0.0.1", "other.test"])
def test_the_override_grants_its_own_host_and_no_other(host):
    async def scenario(fake, _):
        api = f"http://slack.test:{fake.port}/api/"
        slack = Slack(BOT_TOKEN, APP_TOKEN, api, Network(loopback))
        assert (await slack.identify()).user == "UBOT"
        fake.socket_url = f"ws://{host}:{fake.port}/link"
        with pytest.raises(ConfigurationError, match="is not a public address"):
            async with slack.listening(ignore):
                pass
        assert fake.sockets.empty()

    against_slack(scenario)
