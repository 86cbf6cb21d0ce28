"""The model check of `flux doctor -m`: three short turns that show whether a model works.

They are ordinary turns, with the built-in tools on offer, in an empty temporary workspace and a
store in memory. Nobody can approve anything there, so the model can only read that workspace.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.services import Event
from flux.exceptions import FluxError
from flux.host.catalogue import files_in
from flux.host.entrypoints import built_in_loop
from flux.host.host import Host
from flux.host.run import DIRECT_FILE, Outcome
from flux.journal.records import Finished
from flux.journal.views.queries import is_model_call
from flux.models.context_window import ASSUMED, context_window
from flux.settings.config import Config, default_config
from flux.system.environment import EXCHANGE_URL
from flux.values import count, to_text

Status: TypeAlias = Literal["ok", "note", "problem"]

_FILE, _WORD = "word.txt", "marmalade"
_GREET = "Say hello, in one word and with no tool."
_READ = f"Read the file {_FILE}, and tell me the word in it."
_RECALL = "What was the word in that file? Answer with no tool."
_CALLS_A_TURN = 4
_SMALL_WINDOW = 16_000

_TOOLS_REMEDY = "choose a model that is trained to call tools, and a server that has them turned on"
_OUTPUT_REMEDY = "raise the limit under [max_output_tokens], or the server's own"
_WINDOW_REMEDY = "check that the server's context window holds the whole conversation"


class Finding(Struct):
    """One line of `flux doctor`."""

    topic: str
    status: Status
    detail: str
    """What was found. For a problem, also the remedy."""


async def check_model(
    name: str, config: Config, environ: Mapping[str, str], listener: Callable[[Event], None]
) -> AsyncIterator[Finding]:
    """Each finding as soon as it is known. The exchange stops at its first problem."""
    # The user's providers and keys, but not their rules, notes or plugins.
    config = replace(config, policy=default_config().policy, plugins={}, project_plugins=())
    environ = {name: value for name, value in environ.items() if name != EXCHANGE_URL}
    with TemporaryDirectory(prefix="flux-doctor-") as workspace:
        Path(workspace, _FILE).write_text(f"{_WORD}\n")
        files = files_in(None)
        host = Host(workspace, config=config, environ=environ, user_files=files, listener=listener)
        async with host:
            try:
                await host.prepare()
                async for finding in _Conversation(host, name).findings():
                    yield finding
            except FluxError as error:
                yield Finding("model", "problem", host.secrets.redact(str(error)))


class _Turn(Struct):
    outcome: Outcome
    replies: list[Finished]
    """The model calls that were answered."""
    tool_calls: list[Finished]

    @property
    def failure(self) -> str | None:
        error, replies = self.outcome.error, self.replies
        if self.outcome.pending:
            return f"the model asked for something that the check does not allow; {_TOOLS_REMEDY}"
        if error and len(replies) >= _CALLS_A_TURN:
            return f"the model gave no answer in {_CALLS_A_TURN} calls; {_TOOLS_REMEDY}"
        if error and replies and replies[-1].value["finish_reason"] == "length":
            return f"the reply was cut off; {_OUTPUT_REMEDY}"
        return error

    @property
    def answer(self) -> str:
        """The start of it, quoted."""
        return repr(to_text(self.outcome.result)[:80])


class _Conversation:
    """One session with the model."""

    def __init__(self, host: Host, model: str) -> None:
        self._host, self._model = host, model
        self._session: str | None = None
        self._usage: Counter[str] = Counter()

    async def findings(self) -> AsyncIterator[Finding]:
        async for finding in self._converse():
            yield finding
            if finding.status == "problem":
                break
        yield await self._window()  # Not before: Ollama knows it only once the model is loaded.
        if self._usage:
            yield _cache(self._usage)

    async def _converse(self) -> AsyncIterator[Finding]:
        yield _text(await self._turn(_GREET))
        reading = await self._turn(_READ)
        yield _tool_call(reading)
        yield _recalled("follow-up", reading, "the answer used the tool's result")
        yield _recalled("next turn", await self._turn(_RECALL), "the answer used the turn before")

    async def _turn(self, prompt: str) -> _Turn:
        run = self._host.start_turn(
            prompt,
            session=self._session,
            model=self._model,
            loop=built_in_loop(DIRECT_FILE),
            options=replace(self._host.options, max_model_calls=_CALLS_A_TURN),
        )
        outcome = await run.execute()
        self._session = outcome.session
        self._usage.update(outcome.usage or {})
        steps = [record for record in run.journal.records if isinstance(record, Finished)]
        replies = [step for step in steps if is_model_call(step) and not step.error]
        return _Turn(outcome, replies, [step for step in steps if step.use])

    async def _window(self) -> Finding:
        host = self._host
        name = host.model_name(self._model)
        window = await context_window(host.model(name), name, host.settings.windows)
        if window.source == ASSUMED:
            return Finding("window", "note", f"{window}; set the real one under [context_windows]")
        if window.tokens >= _SMALL_WINDOW:
            return Finding("window", "ok", str(window))
        remedy = f"; {window.remedy}" if window.remedy else ""
        return Finding("window", "note", f"{window}, which leaves little room for work{remedy}")


def _text(turn: _Turn) -> Finding:
    if turn.failure:
        return Finding("text", "problem", turn.failure)
    first = turn.replies[0]
    tools = count(len((first.input or {})["tools"]), "tool")
    detail = f"{first.value['model']} answered in {first.ms / 1000:.1f} s, with {tools} on offer"
    return Finding("text", "ok", detail)


def _tool_call(turn: _Turn) -> Finding:
    for call in turn.tool_calls:
        if _WORD in to_text(call.value):
            return Finding("tool call", "ok", f"the model called {call.op}, and it ran")
    if turn.failure:
        return Finding("tool call", "problem", turn.failure)
    problem = f"the model did not read {_FILE}, and answered {turn.answer}; {_TOOLS_REMEDY}"
    return Finding("tool call", "problem", problem)


def _recalled(topic: str, turn: _Turn, success: str) -> Finding:
    """Whether the turn's answer has the file's word, which the model cannot guess."""
    if turn.failure:
        return Finding(topic, "problem", turn.failure)
    if _WORD not in to_text(turn.outcome.result).lower():
        problem = f"the answer {turn.answer} lacks the file's word; {_WINDOW_REMEDY}"
        return Finding(topic, "problem", f"{problem}, or choose a stronger model")
    return Finding(topic, "ok", success)


def _cache(usage: Mapping[str, int]) -> Finding:
    sent, read = usage["input_tokens"], usage["cache_read_tokens"]
    if not sent:
        return Finding("cache", "note", "the server reports no usage, so costs are unknown too")
    if not read:
        detail = f"none of {sent:,} input tokens was reported as read from the cache"
        return Finding("cache", "note", f"{detail}; each call may pay for the whole conversation")
    detail = f"{read:,} of {sent:,} input tokens were read from the cache ({read / sent:.0%})"
    return Finding("cache", "ok", detail)
