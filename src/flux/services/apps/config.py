"""An app's declarations, with what they name outside the file filled in and checked."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from flux.exceptions import ConfigurationError, RunError, UserError
from flux.host.entrypoints import loop_of
from flux.host.host import Host
from flux.journal.records import Persona
from flux.lang import tree
from flux.lang.analysis.keys import EFFORTS
from flux.lang.entries import flows_of, sections_of, settings_of
from flux.services.apps.channels import Channel, channel_of
from flux.settings.file_io import read_text
from flux.values import Json, Object


class Trigger(Struct, frozen=True):
    """A trigger, numbered from 1. `flow` is a journey, or the loop of the `agent`."""

    number: int
    on: str
    flow: tree.Flow
    agent: str | None

    @property
    def is_turn(self) -> bool:
        return self.flow.kind == "agent_loop"


class AppConfig:
    """An app's checked declarations. To resume a run, give the `personas` that it recorded."""

    def __init__(
        self, host: Host, program: tree.Program, personas: dict[str, Persona] | None = None
    ) -> None:
        self.program, self._host = program, host
        self._folder = Path(program.file).parent
        self.agents = self._declared("agent")
        self.channel_settings = self._declared("channel")
        self.channel_kinds = {n: each.get("kind", n) for n, each in self.channel_settings.items()}
        self.cli = next((name for name, kind in self.channel_kinds.items() if kind == "cli"), None)
        """The name of the channel that reads the terminal, if any."""
        self.channels: dict[str, Channel] = {}
        for name, settings in self.channel_settings.items():
            with naming(f"channel {name}"):
                self.channels[name] = channel_of(name, settings)
        self.datasources = {
            name: os.path.normpath(self._folder / settings["path"])
            for name, settings in self._declared("datasource").items()
        }
        if personas is None:
            personas = {name: self._persona(name, each) for name, each in self.agents.items()}
        self.personas = personas

    @cached_property
    def triggers(self) -> list[Trigger]:
        journeys, triggers = flows_of(self.program, ("journey",)), []
        for number, settings in enumerate(sections_of(self.program, "trigger").values(), 1):
            flow = journeys[settings["run"]] if "run" in settings else self.loop(settings["agent"])
            agent = settings.get("agent") or settings_of(flow).get("agent")
            triggers.append(Trigger(number, settings["on"], flow, agent))
        return triggers

    def loop(self, agent: str) -> tree.Flow:
        return loop_of(self.program, self.agents[agent].get("loop", "adaptive"))

    def model_of(self, agent: str | None) -> str | None:
        return self.personas[agent].model if agent else None

    async def check(self) -> None:
        """Raises `ConfigurationError` for what would fail the first run that needed it."""
        host = self._host
        for name, path in self.datasources.items():
            with naming(f"datasource {name}"):
                if not await host.system.exists((await host.system.resolve(path))[-1]):
                    raise UserError(f"there is no {path}")
        served = [each["agent"] for each in self.channel_settings.values() if "agent" in each]
        entries = [(trigger.flow, trigger.agent) for trigger in self.triggers]
        for flow, agent in entries + [(self.loop(agent), agent) for agent in served]:
            with naming(f"agent {agent}" if agent else f"journey {flow.name}"):
                host.choose_model(self.model_of(agent), self.program, flow)

    def _declared(self, kind: str) -> dict[str, Object]:
        declared = sections_of(self.program, kind)
        for name, settings in declared.items():
            with naming(f"{kind} {name}"):
                # Every run records these two as they are, so masking them would hide nothing.
                declared[name] = {
                    key: self._filled(value, is_masked=key not in ("model", "effort"))
                    for key, value in settings.items()
                }
        return declared

    def _filled(self, value: Json, *, is_masked: bool) -> Json:
        match value:
            case tree.Secret(variable=variable):
                if not (text := self._host.environ.get(variable, "").strip()):
                    raise UserError(f"the variable {variable} is not set")
                if is_masked:
                    self._host.secrets.register(variable, text)
                return text
            case list():
                return [self._filled(item, is_masked=is_masked) for item in value]
            case dict():
                return {key: self._filled(item, is_masked=is_masked) for key, item in value.items()}
        return value

    def _persona(self, name: str, settings: Mapping[str, Json]) -> Persona:
        with naming(f"agent {name}"):
            effort = settings.get("effort", "").lower() or None
            if effort and effort not in EFFORTS:
                raise UserError(f"'effort' is one of {', '.join(EFFORTS)}, and not '{effort}'")
            parts = [settings.get("instructions", settings.get("description", ""))]
            parts += (read_text(self._folder / f) for f in settings.get("instruction_files", ()))
            instructions = "\n\n".join(filter(None, map(str.strip, parts)))
            model = settings.get("model")
            model = model and self._host.model_name(model)
            return Persona(model, effort, self._host.secrets.redact(instructions))


@contextmanager
def naming(declaration: str) -> Iterator[None]:
    """Says in which declaration a fault lies, unless its message does."""
    try:
        yield
    except (UserError, RunError) as error:
        said = str(error)
        is_named = declaration in said.replace("'", "")
        raise ConfigurationError(said if is_named else f"{declaration}: {said}") from None
