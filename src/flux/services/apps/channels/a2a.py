"""One of the app's agents, served over A2A. The protocol carries its answers."""

from contextlib import AbstractAsyncContextManager
from functools import partial

from flux.exceptions import ConfigurationError, InvalidValue
from flux.services import a2a
from flux.services.a2a.card import CARD_PATH
from flux.services.apps.app import App
from flux.services.apps.channels.http import serving
from flux.values import Json, Object


class A2a:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._settings = name, settings

    def listen(self, app: App) -> AbstractAsyncContextManager[None]:
        agents = app.config.agents
        if "agent" not in self._settings and len(agents) != 1:
            raise ConfigurationError("say which 'agent' it serves")
        agent = self._settings.get("agent") or next(iter(agents))
        routes = a2a.routes(
            app.driver,
            partial(app.start_turn, agent),
            name=agent,
            description=app.host.secrets.redact(agents[agent].get("description", agent)),
            url="",
            bearer="token" in self._settings or not app.no_auth,
        )
        return serving(app, self._name, self._settings, routes, public=[CARD_PATH])

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        raise InvalidValue(f"'{self._name}' serves A2A, whose caller gets the agent's answer")
