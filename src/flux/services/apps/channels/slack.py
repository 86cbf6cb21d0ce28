"""Slack, over Socket Mode. A thread is a conversation, and so is a direct-message channel."""

import html
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from flux.exceptions import InDoubt, InvalidValue, RunError
from flux.extras import from_extra
from flux.present.terminal import err
from flux.services.apps.app import App
from flux.values import Json, Object

with from_extra("slack", "a slack channel", "slack_sdk"):
    from flux.integrations import slack

_SPOKEN = (None, "file_share", "thread_broadcast")
"""The subtypes of a message that a person has just written."""
_LONGEST_POST = 40_000
"""Slack drops the rest of a longer message."""
_PART = re.compile(r".{1,8000}\Z|.{4000,7999}\n|.{8000}", re.DOTALL)
"""Part of a long message, in whole lines if it can be. It fits a post however it is escaped."""


class Slack:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._settings = name, settings

    @asynccontextmanager
    async def listen(self, app: App) -> AsyncIterator[None]:
        client = self._client(app)
        async with client.listening(partial(self._take, app, await client.identify())):
            err(f"Channel {self._name} is connected to Slack")
            yield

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

    def _client(self, app: App) -> slack.Slack:
        tokens = {key: self._settings[key] for key in ("bot_token", "app_token")}
        for key, token in tokens.items():
            app.host.secrets.register(key, token)
        return slack.Slack(**tokens, api_url=app.host.environ.get("SLACK_API_URL"))

    async def _take(self, app: App, bot: str, event: Object) -> None:
        if not self._is_for_us(event, bot):
            return
        text, channel, mention = event.get("text", ""), event["channel"], f"<@{bot}>"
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

    def _is_for_us(self, event: Object, bot: str) -> bool:
        is_message = event.get("type") in ("message", "app_mention")
        is_new = event.get("subtype") in _SPOKEN and "edited" not in event
        is_human = "bot_id" not in event and event.get("user", bot) != bot
        lists = {"user": "allow_users", "channel": "allow_channels"}
        is_allowed = all(
            event.get(field) in self._settings[key]
            for field, key in lists.items()
            if key in self._settings
        )
        return is_message and is_new and is_human and is_allowed
