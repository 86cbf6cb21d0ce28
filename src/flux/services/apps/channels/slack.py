"""Slack, over Socket Mode. A thread is a conversation, and so is a direct-message channel."""

import html
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from flux.exceptions import ConfigurationError, FluxError, InDoubt, InvalidValue, RunError
from flux.extras import from_extra
from flux.present.terminal import err
from flux.services.apps.app import App
from flux.values import Json, Object

with from_extra("slack", "a slack channel", "slack_sdk"):
    from flux.integrations import slack

_SPOKEN = (None, "file_share", "thread_broadcast")
"""The subtypes of a message that a person has just written."""
_SLACKBOT = "USLACKBOT"
"""The user of reminders and automatic replies, which have no `bot_id`."""
_ANYONE = "*"
_CONNECTION = "connection"
"""The id of the notes that say when the channel began and ceased to listen."""
_LONGEST_POST = 40_000
"""Slack drops the rest of a longer message."""
_PART = re.compile(r".{1,8000}\Z|.{4000,7999}\n|.{8000}", re.DOTALL)
"""Part of a long message, in whole lines if it can be. It fits a post however it is escaped."""


class Slack:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._settings = name, settings

    @asynccontextmanager
    async def listen(self, app: App) -> AsyncIterator[None]:
        if not self._settings.keys() & {"allow_users", "allow_channels"}:
            raise ConfigurationError(
                "say who may use it, with allow_users or allow_channels;"
                f' for anyone who can reach the bot, write allow_users ["{_ANYONE}"]'
            )
        client = self._client(app)
        async with client.listening(partial(self._take, app, await client.identify())):
            self._report_downtime(app)
            self._note(app, "connected")
            try:
                err(f"Channel {self._name} is connected to Slack")
                yield
            finally:
                with suppress(FluxError):  # The next start then reports it as a crash.
                    self._note(app, "stopped")

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        """Escaped, so that no text can ping anyone or disguise a link."""
        channels = self._settings.get("allow_channels", ())
        if reply_to is None and not channels:
            raise InvalidValue(f"'{self._name}' needs allow_channels, to send what answers nothing")
        channel, thread = reply_to or (channels[0], None)
        escape, client = partial(html.escape, quote=False), self._client(app)
        parts = [message] if len(escape(message)) <= _LONGEST_POST else _PART.findall(message)
        for posted, part in enumerate(parts):
            try:
                await client.post(channel, thread, escape(part))
            except RunError as error:
                if not posted:
                    raise
                raise InDoubt(f"{posted} of {len(parts)} parts were posted; {error}") from None

    def _note(self, app: App, state: str) -> None:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        app.note(self._name, _CONNECTION, {"state": state, "at": now})

    def _report_downtime(self, app: App) -> None:
        """Slack gives up on an event within minutes, and does not say which it has dropped."""
        if last := app.noted(self._name, _CONNECTION):
            how = "stopped at" if last["state"] == "stopped" else "did not stop in order after"
            app.warn(
                f"channel {self._name} {how} {last['at']}:"
                " messages that came while no process listened may be lost"
            )

    def _client(self, app: App) -> slack.Slack:
        tokens = {key: self._settings[key] for key in ("bot_token", "app_token")}
        for key, token in tokens.items():
            app.host.secrets.register(key, token)
        return slack.Slack(**tokens, api_url=app.host.environ.get("SLACK_API_URL"))

    async def _take(self, app: App, bot: slack.Bot, event: Object) -> None:
        if not (_is_new_message(event, bot) and self._is_allowed(app, event, bot)):
            return
        text, channel, mention = event.get("text", ""), event["channel"], f"<@{bot.user}>"
        thread = event.get("thread_ts", None if channel.startswith("D") else event["ts"])
        said = html.unescape(text.removeprefix(mention).strip())
        await app.deliver(
            self._name,
            "app_mention" if mention in text else "message",
            {"text": said, "user": event["user"], "channel": channel, "thread": thread},
            id=f"{channel}/{event['ts']}",  # A mention also arrives as a message.
            reply_to=[channel, thread],
            conversation=f"{channel}/{thread}",
        )

    def _is_allowed(self, app: App, event: Object, bot: slack.Bot) -> bool:
        users, channels = self._settings.get("allow_users"), self._settings.get("allow_channels")
        if channels is not None and event.get("channel") not in channels:
            return False
        if users is not None:
            return _ANYONE in users or event["user"] in users
        # A channel can be shared with another company, whose people nobody here has chosen.
        if is_outsider := event.get("user_team", bot.team) != bot.team:
            app.warn(
                f"channel {self._name} ignores {event['user']}, who is of another workspace;"
                " to let them in, set allow_users"
            )
        return not is_outsider


def _is_new_message(event: Object, bot: slack.Bot) -> bool:
    """Whether a person has just written it."""
    is_message = event.get("type") in ("message", "app_mention")
    is_new = event.get("subtype") in _SPOKEN and "edited" not in event
    is_human = "bot_id" not in event and event.get("user") not in (None, bot.user, _SLACKBOT)
    return is_message and is_new and is_human
