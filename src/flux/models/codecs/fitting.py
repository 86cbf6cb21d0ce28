"""Adapts a request to what one model accepts, before a codec encodes it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from flux.exceptions import ProviderError
from flux.models.base import WINDOW, ModelRequest
from flux.models.codecs import families
from flux.models.codecs.base import Decoder
from flux.models.codecs.history import wire_history
from flux.models.codecs.stops import StopSequences
from flux.models.codecs.tools import WireTools, chosen_tool, is_forced
from flux.models.context_window import tokens_of_files
from flux.values import Object, to_json

_USUAL_OUTPUT_LIMIT = 32_000
_LEAST_OUTPUT_LIMIT = 1_024
_BYTES_A_TOKEN = 3
"""Fewer than is usual, so that the estimate of the input errs on the high side."""


class FittedRequest:
    """A request adapted to one model. `lacks` names the settings that the wire has no field for."""

    def __init__(
        self, request: ModelRequest, provider: str, model: str, lacks: Iterable[str] = ()
    ) -> None:
        self._request, self.provider, self.model = request, provider, model
        self.tools = WireTools(request)
        self.history = list(wire_history(request.messages, self.tools))
        self.settings = request.settings
        """The settings to send."""
        self.warnings = list(self.tools.warnings)
        """What was left out, in words for the user."""
        self.notes: list[str] = []
        """Instructions that follow the system prompt, in place of options that cannot be sent."""
        self._stops: list[str] = []
        self.leave_out(*lacks, *families.refused_settings(model, self.settings.effort))
        if self.settings.temperature is not None and families.takes_one_sampler(model):
            self.leave_out("top_p")
        self._fit_tool_choice()

    @property
    def instructions(self) -> str:
        return "\n\n".join(filter(None, [self._request.system_prompt, *self.notes]))

    def leave_out(self, *names: str) -> None:
        """Do not send these settings. Stop sequences are then applied to the reply instead."""
        for name in names:
            if getattr(self.settings, name) is None:
                continue
            if name == "stop":
                self._stops = self.settings.stop or []
            else:
                self.warnings.append(f"{name} was left out, as {self.model} does not take it")
            unset: Object = {name: None}
            self.settings = replace(self.settings, **unset)

    def describe_output(self) -> None:
        """Give the output schema in the prompt."""
        schema = to_json(self._request.output_schema)
        self.notes.append(f"Answer with only JSON that matches this schema: {schema}")

    def required_output_limit(self) -> int:
        """The limit for a wire that must state one: the setting, within what the model allows."""
        own, wanted = families.output_limit(self.model), self.settings.max_tokens
        limit = min(wanted or own.tokens, own.tokens) if own else wanted or _USUAL_OUTPUT_LIMIT
        window = self._request.extra.get(WINDOW) or (own and own.window)
        if not window or (own and own.window is None):
            return limit
        texts = [replace(each, parts=None) if each.parts else each for each in self.history]
        sent = [self.instructions, texts, self.tools.offered]
        room = window - len(to_json(sent).encode()) // _BYTES_A_TOKEN
        room -= tokens_of_files(file for each in self.history for file in each.parts or ())
        return int(min(limit, max(room, _LEAST_OUTPUT_LIMIT)))

    def openai_tool_options(self, tools: list[Object], naming: Callable[[str], Object]) -> Object:
        """The tool fields of both OpenAI wires. `naming` is how the wire names a forced tool."""
        choice, parallel = self.settings.tool_choice, self.settings.parallel_tool_calls
        if choice == "any":
            choice = "required"
        elif choice and (name := chosen_tool(choice)):
            choice = {"type": "function", **naming(self.tools.to_wire(name))}
        return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel}

    def with_stops(self, decoder: Decoder) -> Decoder:
        """The decoder, made to honour the stop sequences that were not sent."""
        return StopSequences(decoder, self._stops) if any(self._stops) else decoder

    def _fit_tool_choice(self) -> None:
        choice = self.settings.tool_choice
        if not choice or not is_forced(choice) or not self._request.tools:
            return
        name = chosen_tool(choice)
        if name in self.tools.left_out or not self.tools.offered:
            problem = f"tool_choice cannot be met: {'; '.join(self.tools.warnings)}"
            raise ProviderError(self.provider, problem)
        if not families.can_be_forced(self.model, by_name=bool(name)):
            self.settings = replace(self.settings, tool_choice="auto")
            wanted = f"the tool {self.tools.to_wire(name)}" if name else "one of the tools"
            self.notes.append(f"Reply with a call to {wanted}.")
            self.warnings.append(
                f"{self.model} cannot be forced to call a tool, so the prompt asks it to"
            )
