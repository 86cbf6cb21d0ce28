"""The kinds of run, with all that differs between them. `kind_of` tells a recorded run's kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.modes import Mode
from flux.envelope.operation import Operation
from flux.envelope.site import CallSite
from flux.exceptions import UserError
from flux.host.entrypoints import loop_of
from flux.host.options import RunOptions
from flux.journal.records import MODEL_CALL, Cause, Opened, Persona
from flux.lang import tree
from flux.lang.entries import entry_of, is_app
from flux.ops.apps import AppOperations, as_agent, limit_to_app_tools
from flux.values import Json

if TYPE_CHECKING:
    from flux.host.run import Run


class MissingCode(UserError):
    """A run needs an app or a Python agent that the host has not been given."""


class RunKind(Struct, frozen=True, kw_only=True):
    """A kind of run. The defaults are those of a flow."""

    mode: ClassVar[Literal["turn", "flow", "undo", "session", "message"]] = "flow"
    """As the journal stores it."""
    takes_any_input: ClassVar[bool] = False
    is_self_contained: ClassVar[bool] = False
    """Whether it uses none of the host's models and saved ops."""
    fork_refusal: ClassVar[str | None] = None
    fixed_mode: ClassVar[Mode | None] = None
    """The permission mode that it runs in, whichever the user has chosen."""

    name: str = ""
    """The app's file or the agent's name, under which its code is registered with a host."""
    event: str | None = None
    """The delivery that the run is for. Such a run is the first of its session, or is refused."""

    def record(self, opened: Opened, options: RunOptions) -> Opened:
        """The run's first record, with the fields of this kind."""
        return opened

    def entry(self, program: tree.Program, name: str) -> tree.Flow:
        return entry_of(program, name, ("flow", "agent_loop"))

    def site(self, program: tree.Program, opened: Opened) -> CallSite:
        """The call site that the run starts at, with its scope."""
        return limit_to_app_tools(CallSite(), program)

    def operations(self, run: Run, site: CallSite) -> dict[str, Operation]:
        """Those that it adds to the catalogue. Outside their app, an app's are there and refuse."""
        return AppOperations(None, run.program).of(site) if is_app(run.program) else {}

    async def after(self, run: Run, site: CallSite, result: Json) -> None:
        """The last steps of a run. One that parked or failed has no result."""

    def check(self, options: RunOptions) -> None:
        """Raises `MissingCode` unless the options hold the code that this kind needs."""


class Flow(RunKind, frozen=True):
    """A flow that a user or a program runs."""


class Undo(RunKind, frozen=True):
    """A run that takes back another's file changes."""

    mode = "undo"
    fixed_mode = "ask"
    fork_refusal = "an undo cannot be forked; name another run with --run"


class NewSession(RunKind, frozen=True):
    """An empty run that records who owns a session with no turn yet."""

    mode = "session"


class Turn(RunKind, frozen=True):
    """One turn of a conversation."""

    mode = "turn"
    takes_any_input = True

    def record(self, opened: Opened, options: RunOptions) -> Opened:
        return replace(opened, effort=options.effort, max_model_calls=options.max_model_calls)


class AgentRun(Turn, frozen=True):
    """A turn of a Python program's agent, whose models and tools are the options' catalogue."""

    is_self_contained = True
    fork_refusal = "a run of a Python program's agent cannot be forked: its tools are there"

    def record(self, opened: Opened, options: RunOptions) -> Opened:
        opened = replace(opened, agent=self.name)
        return options.hooks.record(opened) if options.hooks else opened

    def check(self, options: RunOptions) -> None:
        operations = options.catalogue.operations if options.catalogue else {}
        if options.agent != self.name and f"{self.name}/{MODEL_CALL}" not in operations:
            raise MissingCode(
                f"that run belongs to the agent '{self.name}' of a Python program, which has"
                " its tools; give that agent to `Runner.resume`, or as --agent MODULE:NAME"
            )


class AppRun(RunKind, frozen=True, kw_only=True):
    """A journey of an app, and the base of an app's other runs."""

    takes_any_input = True
    fork_refusal = "an app's run cannot be forked: it would send and emit as the app"

    cause: Cause
    personas: dict[str, Persona] = {}

    def record(self, opened: Opened, options: RunOptions) -> Opened:
        return replace(super().record(opened, options), cause=self.cause, personas=self.personas)

    def entry(self, program: tree.Program, name: str) -> tree.Flow:
        return entry_of(program, name, ("journey",))

    def site(self, program: tree.Program, opened: Opened) -> CallSite:
        site, agent = super().site(program, opened), self.cause.agent
        return as_agent(site, program, agent, opened) if agent else site

    def operations(self, run: Run, site: CallSite) -> dict[str, Operation]:
        return AppOperations(run.options.app, run.program).of(site)

    def check(self, options: RunOptions) -> None:
        if options.app is None:
            raise MissingCode(
                f"that run belongs to the app {self.name}; go on with `flux resume`, or start it"
            )


class AppTurn(AppRun, Turn, frozen=True):
    """A turn of an app's agent, which sends its questions and its answer back on its channel."""

    def entry(self, program: tree.Program, name: str) -> tree.Flow:
        return loop_of(program, name)

    async def after(self, run: Run, site: CallSite, result: Json) -> None:
        app = AppOperations(run.options.app, run.program)
        await app.pass_on_questions(run, site)
        await app.answer_back(run, site, result)


class AppMessage(RunKind, frozen=True, kw_only=True):
    """An empty run that keeps what was delivered to an app."""

    mode = "message"
    takes_any_input = is_self_contained = True
    fork_refusal = AppRun.fork_refusal

    cause: Cause

    def record(self, opened: Opened, options: RunOptions) -> Opened:
        return replace(opened, cause=self.cause)

    def check(self, options: RunOptions) -> None:
        raise MissingCode("that message waits its turn; `flux app run` goes on with it")


def kind_of(opened: Opened) -> RunKind:
    if opened.agent:
        return AgentRun(name=opened.agent)
    if opened.cause is None:
        return _PLAIN_KINDS[opened.mode](event=opened.event)
    if opened.mode == "message":
        return AppMessage(event=opened.event, cause=opened.cause)
    kind = AppTurn if opened.mode == "turn" else AppRun
    return kind(name=opened.file, event=opened.event, cause=opened.cause, personas=opened.personas)


_PLAIN_KINDS = {kind.mode: kind for kind in (Flow, Turn, Undo, NewSession)}
