"""Checks an app: names are declared, each trigger can fire, and each channel is used.

A model or a computed name can emit anything. Beside either, only a near miss gets a warning.
"""

from collections.abc import Collection, Iterator, Sequence

from flux.lang import tree
from flux.lang.analysis.callees import APP_OPERATIONS
from flux.lang.analysis.findings import Findings
from flux.lang.analysis.keys import EVENTS
from flux.lang.arguments import bind_arguments
from flux.lang.entries import flows_of, sections_of, settings_of
from flux.values import suggestion

_NEAR_MISS = 0.8
_RUN_UNSEEN_CALLS = ("ai_segment", "flow_run", "task")


class AppChecker:
    def __init__(
        self, program: tree.Program, calls: Sequence[tree.Call], findings: Findings
    ) -> None:
        self._program, self._calls, self._findings = program, calls, findings
        self._channels = sections_of(program, "channel")
        self._agents = sections_of(program, "agent").values()

    def check(self) -> None:
        self._check_names("channel", self._channels, "send", "ask")
        self._check_names("journey or flow", flows_of(self._program, ("flow", "journey")), "spawn")
        is_sound = all(problem.severity != "error" for problem in self._findings.problems)
        # A misspelt trigger leaves its channel unused, and one mistake should give one warning.
        if is_sound and self._check_triggers():
            self._check_channels()

    def _check_names(self, what: str, known: Collection[str], *operations: str) -> None:
        for text in self._names_given(*operations):
            if text and text.template not in known:
                hint = self._findings.suggester.suggest(text.template, known)
                self._findings.error(text.at, f"unknown {what} '{text.template}'{hint}")

    def _check_triggers(self) -> bool:
        """Whether all of them can fire."""
        findings, emitted = self._findings, list(self._names_given("emit"))
        known = {"startup", *(text.template for text in emitted if text)}
        known.update(event for channel in self._channels for event in self._events(channel))
        is_open = (
            None in emitted
            or any("emit" in agent.get("tools", ["emit"]) for agent in self._agents)
            or any(call.name in _RUN_UNSEEN_CALLS for call in self._calls)
        )
        can_fire = True
        for trigger in self._declared("trigger"):
            at, on = next((s.at, str(s.value)) for s in trigger.settings if s.key == "on")
            channel = on.partition(".")[0]
            is_channels = channel in self._channels
            if on in known or (is_channels and self._kind(channel) not in EVENTS):
                continue
            hint = findings.suggester.suggest(on, known)
            if on == "user_input":
                hint = "; declare 'channel cli'"
            elif is_open and not is_channels and not (hint and suggestion(on, known, _NEAR_MISS)):
                continue
            problem = f"no channel brings '{on}', and no 'emit' names it{hint}"
            findings.warn(findings.word_after(at, on), problem)
            can_fire = False
        return can_fire

    def _check_channels(self) -> None:
        triggers = [settings_of(trigger) for trigger in self._declared("trigger")]
        listened = {trigger["on"] for trigger in triggers}
        listened |= {on.rpartition(".")[0] for on in listened}
        sent_to = {text and text.template for text in self._names_given("send", "ask")}
        sends_anywhere = None in sent_to or any(
            name in agent.get("tools", ()) for agent in self._agents for name in ("send", "ask")
        )
        has_greeting = any(
            trigger["on"] == "startup" and "agent" in trigger for trigger in triggers
        )
        for channel in self._declared("channel"):
            name = channel.name or ""
            kind, events = self._kind(name), self._events(name)
            is_output = kind in ("cli", "slack") and (name in sent_to or sends_anywhere)
            if (
                events
                and listened.isdisjoint(events)
                and not (is_output or (kind == "cli" and has_greeting))
            ):
                problem = f"no trigger listens to channel '{name}', so its events are dropped"
                self._findings.warn(channel.at, f"{problem}; add one with 'on \"{name}\"'")

    def _declared(self, kind: str) -> Iterator[tree.Flow | tree.Section]:
        return (each for each in self._program.declarations if each.kind == kind)

    def _kind(self, channel: str) -> str:
        return str(self._channels[channel].get("kind", channel))

    def _events(self, channel: str) -> list[str]:
        """The names by which a trigger can listen to it."""
        events = EVENTS.get(self._kind(channel))
        if events is None:
            return [channel]
        bare = [event for event in events if event == "user_input"]
        return [channel, *(f"{channel}.{event}" for event in events), *bare] if events else []

    def _names_given(self, *operations: str) -> Iterator[tree.Text | None]:
        """The first argument of each call of these, or None where that is computed."""
        for call in self._calls:
            if call.name in operations:
                signature = APP_OPERATIONS[call.name]
                value = bind_arguments(call, signature, pure=False).get(signature.slots[0].name)
                yield value if isinstance(value, tree.Text) and "{" not in value.template else None
