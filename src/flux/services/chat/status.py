"""A chat's status: how full the context is, and the cost. Nothing waits for the price list."""

import asyncio
from collections.abc import Callable, Sequence

from flux.envelope.services import Event
from flux.envelope.settings import Settings
from flux.exceptions import ConfigurationError
from flux.journal.records import Finished, Record, ToolUse
from flux.journal.views.queries import paid_in_session
from flux.models.base import Model
from flux.models.context_window import configured_limit, known_window, server_of, tokens_in
from flux.models.prices import cost_of_reply
from flux.present import activities as a
from flux.values import to_json, to_text


class SessionStatus:
    """The status line's figures. Tokens are the provider's last count, plus an estimate since."""

    def __init__(self, settings: Settings, models: Callable[[str], Model]) -> None:
        self._settings, self._models = settings, models
        self._model: str | None = None
        self._windows: dict[str, int | None] = {}
        self._is_stale = asyncio.Event()
        self.reset()

    def reset(self) -> None:
        self._tokens, self._last_reply = 0, ""
        self._activities = a.Activities()
        self._paid: list[Finished] = []
        self._costs: list[float | None] = []

    def recall(self, runs: Sequence[Sequence[Record]]) -> None:
        for records in runs:
            for record in records:
                self._count(self._activities.take(record))
        self._paid += paid_in_session(runs)
        self._is_stale.set()

    def take(self, event: Event) -> bool:
        """Tells whether the context has changed."""
        activity, before = self._activities.take(event), self._tokens
        if isinstance(activity, a.ModelEnded):
            if activity.reply and activity.reply.model is not None:
                self._paid.append(activity.record)
            self._is_stale.set()
        self._count(activity)
        return self._tokens != before

    def context(self, model: str) -> str:
        """Empty until the model's window is known."""
        if model != self._model:
            self._model = model
            self._is_stale.set()
        if not (window := self._windows.get(model)):
            return ""
        size = f"{round(window / 10**6, 2):g}M" if window >= 10**6 else f"{window / 1000:.0f}k"
        return f"{min(self._tokens / window, 1):.0%} of {size} context"

    @property
    def cost(self) -> str:
        known = sum(filter(None, self._costs))
        dollars = f"${known:,.{4 if 0 < known < 0.1 else 2}f}"
        if None in self._costs:
            return f"{dollars} + unknown" if known else "cost unknown"
        return dollars

    async def keep_current(self, changed: Callable[[], None]) -> None:
        while await self._is_stale.wait():
            self._is_stale.clear()
            costs = self._costs  # A reset meanwhile leaves these to the session that they are of.
            costs += await asyncio.to_thread(self._priced, self._paid[len(costs) :])
            if model := self._model:
                self._windows[model] = await self._window(model)
            changed()

    async def _window(self, name: str) -> int | None:
        """A server is asked by a turn, and never from here."""
        try:
            server = server_of(self._models(name))
        except ConfigurationError:  # A turn will say so.
            return None
        if server and not server.was_asked:
            return configured_limit(name, self._settings.windows)
        return (await asyncio.to_thread(known_window, server, name, self._settings.windows)).tokens

    def _priced(self, calls: list[Finished]) -> list[float | None]:
        return [cost_of_reply(call.value, call.at, self._settings.prices) for call in calls]

    def _count(self, activity: a.Activity | None) -> None:
        match activity:
            case a.Began(is_turn=True):
                self._tokens += tokens_in(activity.title)
            case a.ModelEnded(is_main=True, reply=reply) if reply:
                usage, self._last_reply = reply.usage, activity.step
                counted = usage["input_tokens"] and usage["input_tokens"] + usage["output_tokens"]
                self._tokens = counted or self._tokens + tokens_in(reply.text)
            case a.ToolEnded(use=ToolUse(reply=self._last_reply), record=record):
                self._tokens += tokens_in(record.view or to_text(record.value))
            case a.Compacted(is_main=True):
                self._tokens = tokens_in(to_json(activity.messages))
