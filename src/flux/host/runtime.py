"""The runtime, assembled. Every surface starts its runs here.

Whatever can be wrong with a request is found before its run is recorded, and raised as `UserError`.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from flux.auth.accounts import Accounts
from flux.built_in import BUILT_IN, WITH_SHELL
from flux.envelope.approval import Approver
from flux.envelope.operation import Operation
from flux.envelope.policy import Caller, decide
from flux.envelope.rules import Rule
from flux.envelope.secret_files import register_secret_files
from flux.envelope.services import Event
from flux.exceptions import ConfigurationError, InvalidValue, RunError, UserError
from flux.host.answers import Answer, find_request
from flux.host.catalogue import Catalogue, Entries, UserFiles, exchange_in, files_in
from flux.host.entrypoints import calls_model, catalogue, signatures
from flux.host.models import Models, last_model
from flux.host.registered_ops import of_session
from flux.host.run import LOOP_FILE, Run
from flux.integrations.mcp.plugins import Plugins
from flux.interpreter.flows import check_inputs
from flux.journal.cancel import displace
from flux.journal.journal import Journal
from flux.journal.records import ENDED, MODEL_CALL, Closed, Opened, Remote, Resumed, Subject, now_ms
from flux.journal.store import Lease, Repeated, RunInfo, Store
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of, flows_of
from flux.lang.signature import Signature
from flux.loop.resources import shipped
from flux.models.prices import cost, unpriced
from flux.secrets.registry import Secrets
from flux.settings.config import Config, remote_policy
from flux.system.base import System
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.models.base import Model
    from flux.ops.apps import AppBus

MAX_MODEL_CALLS = 50
_SESSION = "flow session\n"
_COMPACT = "flow compact\n  return compact_history()\n"


class Runtime:
    """`caller` starts runs and answers requests. A resumed run keeps the caller that it had."""

    def __init__(
        self,
        workspace: str,
        *,
        system: System,
        store: Store,
        config: Config,
        caller: str,
        environ: Mapping[str, str],
        approver: Approver | None = None,
        assume_yes: bool = False,
        listener: Callable[[Event], None] = lambda event: None,
        save_rules: Callable[[Sequence[Rule]], None] = lambda rules: None,
        remote: Remote | None = None,
        operations: Sequence[Operation] = (),
        user_files: UserFiles | None = None,
    ) -> None:
        self.workspace, self.system, self.store, self.caller = workspace, system, store, caller
        self.approver, self.assume_yes, self.listener = approver, assume_yes, listener
        self.policy, self.settings, self._save_rules = config.policy, config.settings, save_rules
        self.user_files = user_files or files_in(config.home)
        self._models = Models(config, environ)
        self.secrets = self._models.secrets
        self._plugins = Plugins(config, environ, self.secrets, workspace)
        own = {operation.name: operation for operation in operations} | dict(catalogue(config))
        self._exchange = exchange_in(environ, lambda: self.secrets)
        self.catalogue = Catalogue(own, self._plugins, config.home, self._exchange)
        self.remote, self.environ = remote, environ
        self._is_described = False
        self.default_model = config.model
        self.origin: str | None = None
        """The service whose runs these are, if any."""
        self.post: AppBus | None = None
        """The app whose runs these are, if any."""
        self.observers: list[Callable[[str, int, Event], None]] = []
        """Each is told the session, the run and the event, for every run of this host."""

    @property
    def operations(self) -> Mapping[str, Operation]:
        """All but the registered ops, which depend on the session."""
        return self.catalogue.operations

    def derive(
        self,
        *,
        operations: Mapping[str, Operation] | None = None,
        only: Iterable[str] | None = None,
        caller: str | None = None,
        approver: Approver | None = None,
        listener: Callable[[Event], None] | None = None,
        unattended: str | None = None,
    ) -> Self:
        """This host, for runs of their own kind. All that it owns stays shared, and its to close.

        It has `operations`, besides those of this one's that `only` names, or all. With
        `unattended`, what would ask is denied with those words, unless someone can answer.
        """
        host = copy.copy(self)
        host.catalogue = self.catalogue.derive(operations or {}, only)
        host.caller, host.approver = caller or self.caller, approver or self.approver
        host.listener, host._save_rules = listener or self.listener, self.adopt
        if unattended and not (host.approver or host.assume_yes):
            host.policy = replace(self.policy, unattended=unattended)
        return host

    def add(self, operation: Operation) -> None:
        if operation.name in (*self.operations, *WITH_SHELL, MODEL_CALL):
            raise UserError(f"there is already an operation called '{operation.name}'")
        self.catalogue = self.catalogue.derive({operation.name: operation})

    def emit(self, session: str, run: int, event: Event) -> None:
        self.listener(event)
        for observer in tuple(self.observers):
            observer(session, run, event)

    async def prepare(self) -> None:
        """Before any run: reach the system, and read its secret files and the saved operations."""
        if not self._is_described:
            try:
                root = (await self.system.describe()).workspace
                if self.remote:
                    self.policy = await remote_policy(self.policy, self.system, root)
            except RunError as error:
                raise ConfigurationError(str(error)) from None
            self._is_described = True
        try:
            await register_secret_files(self.system, self.policy, self.secrets)
        except RunError as error:
            raise ConfigurationError(str(error)) from None
        await self.catalogue.discover()
        await self.catalogue.read_saved(self.system, self.user_files, self.secrets, self._may_read)

    def _may_read(self, path: str) -> bool:
        verdict = decide(
            self.policy, Caller(self.caller), BUILT_IN["read"], [Subject("read", path)]
        )
        return verdict.decision == "allow"

    def signatures(self, session: str | None = None) -> Mapping[str, Signature]:
        """Those of all that a new run, in that session or a new one, can call."""
        return self.catalogue.signatures(self._registered(session))

    def load(self, source: str, file: str, session: str | None = None) -> tree.Program:
        """The checked program. Raises `InvalidProgram`, showing every error."""
        return load(self.secrets.redact(source), file, self.signatures(session))

    def start_flow(
        self,
        program: tree.Program,
        inputs: Object,
        *,
        entry: str | None = None,
        session: str | None = None,
        model: str | None = None,
        max_cost: float | None = None,
    ) -> Run:
        flow = entry_of(program, entry, ("flow",))
        return self.start(program, flow, inputs, session, model, mode="flow", max_cost=max_cost)

    def start_turn(
        self,
        prompt: str,
        *,
        session: str | None = None,
        model: str | None = None,
        loop: tree.Program | None = None,
        effort: str | None = None,
        max_model_calls: int = MAX_MODEL_CALLS,
        max_cost: float | None = None,
        skills: Sequence[str] = (),
        event: str | None = None,
    ) -> Run:
        """A turn that is still open in the session is ended: its calls will never run."""
        if not prompt.strip():
            raise UserError("the prompt is empty")
        program = loop or built_in_loop(LOOP_FILE)
        return self.start(
            program,
            entry_of(program, None, ("agent_loop", "flow")),
            {"input": prompt} | ({"skills": list(skills)} if skills else {}),
            session,
            model,
            mode="turn",
            effort=effort,
            max_model_calls=max_model_calls,
            event=event,
            max_cost=max_cost,
        )

    def start_session(self, model: str | None = None) -> tuple[str, Opened]:
        """A session with no turn yet. Its first run does nothing but say whose it is."""
        program = _empty_flow()
        flow = entry_of(program, None, ("flow",))
        with ExitStack() as owning, self.store.atomically():  # Both records take one sync.
            journal = self.start(program, flow, {}, None, model, mode="session").journal
            owning.callback(journal.release)
            journal.append(Closed("done"))
        return journal.session, journal.opened

    def start_compaction(self, session: str, model: str | None = None) -> Run:
        """A summary would take the place of all that an open turn goes on to do."""
        if any(i.mode == "turn" and i.status not in ENDED for i in self.store.recent(session)):
            raise UserError("a turn of this session is still open; finish it before compacting")
        return self.start_flow(
            self.load(_COMPACT, "compact.flux"), {}, session=session, model=model
        )

    def take_over(
        self,
        info: RunInfo,
        answer: Answer | None = None,
        *,
        step: str | None = None,
        model: str | None = None,
        given_at: int | None = None,
        goes_on: bool = True,
        force: bool = False,
    ) -> Run:
        """Take over a parked or interrupted run, in this host's workspace.

        An answer that names no step reaches no request that was made after it was `given_at`.
        """
        with self._owning(self.store.claim(info.session, info.run, force=force)) as journal:
            opened = journal.opened
            if journal.has_ended:
                raise UserError(f"session {info.session} has nothing to resume: its run has ended")
            self.check_system(opened)
            if self.catalogue.exchange:
                self.catalogue.exchange.check_resumable(journal.records, self.operations)
            program, flow = self.program_of(opened)
            named, model = model, model or last_model(journal.records)
            if goes_on:
                self.check_agent(opened)
                self.check_app(opened)
                model = (
                    None
                    if opened.agent
                    else self.choose_model(named, program, flow, opened.registered, last=model)
                )
            given = answer and find_request(journal, answer, step)
            if given and step is None and given_at is not None and given[0].at > given_at:
                raise UserError("someone else answered first, and the run now asks something new")
            journal.append(Resumed(self.caller, self.workspace, model))
            run = Run(self, journal, program, flow, model)
            if given:
                run.answer(*given, self.caller)
            return run

    def check_workspace(self, info: RunInfo) -> None:
        """Taking a run over would move it here, and its effects with it."""
        if info.workspace != self.workspace:
            raise UserError(
                f"session {info.session} works in {info.workspace}; resume it from a host there"
            )

    def check_agent(self, opened: Opened) -> None:
        if opened.agent and f"{opened.agent}/{MODEL_CALL}" not in self.operations:
            raise UserError(
                f"that run belongs to the agent '{opened.agent}' of a Python program, which has"
                " its tools; give that agent to `Runner.resume`"
            )

    def check_app(self, opened: Opened) -> None:
        if opened.mode == "message":
            raise UserError("that message waits its turn; `flux app run` goes on with it")
        if opened.cause and self.post is None:
            raise UserError(
                f"that run belongs to the app {opened.file}; go on with `flux resume`, or start it"
            )

    def check_system(self, opened: Opened) -> None:
        if (opened.remote and opened.remote.url) != (self.remote and self.remote.url):
            where = f"on {opened.remote.url}" if opened.remote else "on this machine"
            raise UserError(f"that run works {where}, and cannot go on anywhere else")

    def program_of(self, opened: Opened) -> tuple[tree.Program, tree.Flow]:
        known = self.catalogue.signatures(opened.registered)
        program = load(opened.source, opened.file, known, stored=True)
        if opened.cause and opened.mode == "turn":
            return program, loop_of(program, opened.entry)
        is_journey = opened.cause and opened.mode == "flow"
        kinds = ("journey",) if is_journey else ("flow", "agent_loop")
        return program, entry_of(program, opened.entry, kinds)

    def model(self, name: str | None) -> Model:
        return self._models.get(name)

    def model_name(self, name: str) -> str | None:
        """As a run records it. Raises `ConfigurationError` for one that names no model."""
        return self._models.checked(name)

    def name_of(self, model: Model) -> str:
        """Adopt a program's own model, and give the name that runs know it by."""
        return self._models.adopt(model)

    def adopt(self, rules: Sequence[Rule]) -> None:
        """Keep the rules that a person chose with "always"."""
        self._save_rules(rules)
        self.policy = self.policy.adding(rules)

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for part in (self.system, self._models, self._plugins, self._exchange):
                if part:
                    closing.push_async_callback(part.aclose)

    def start(
        self,
        program: tree.Program,
        flow: tree.Flow,
        inputs: Object,
        session: str | None,
        model: str | None,
        **details: Json,
    ) -> Run:
        is_turn = details["mode"] == "turn"
        try:
            check_inputs(flow, inputs, open=is_turn or flow.kind == "journey")
        except InvalidValue as error:
            raise UserError(str(error)) from None
        earlier = self.store.recent(session) if session else []
        if earlier and details.get("event"):
            raise Repeated(earlier[0].session)
        last = None
        if model is None and earlier:
            last = last_model(self.store.records(earlier[-1].session, earlier[-1].run))
        registered = self._registered(session)
        model = self.choose_model(model, program, flow, registered, last=last)
        if (
            model
            and details.get("max_cost")
            and cost(model, {}, now_ms(), self.settings.prices) is None
        ):
            raise ConfigurationError(unpriced(model))
        for info in earlier:
            if is_turn and info.mode == "turn" and info.status not in ENDED:
                self.check_agent(self.store.opened(info.session, info.run))
                displace(self.store, info, "a new message took its place")
        return self.open(program, flow, inputs, session, model, registered=registered, **details)

    def open(
        self,
        program: tree.Program,
        flow: tree.Flow,
        inputs: Object,
        session: str | None,
        model: str | None,
        **details: Json,
    ) -> Run:
        """Record the start of a run that has passed its checks."""
        opened = Opened(
            file=program.file,
            source=program.source,
            entry=flow.name,
            inputs=self.secrets.redact(inputs),
            caller=self.caller,
            workspace=self.workspace,
            catalogue=self.secrets.redact(self.catalogue.schemas),
            unexposed=self.catalogue.unexposed,
            remote=self.remote,
            model=model,
            origin=self.origin,
            **details,
        )
        with self._owning(self.store.begin(session or new_session(), opened)) as journal:
            self.emit(journal.session, journal.run, opened)
            return Run(self, journal, program, flow, model)

    def choose_model(
        self,
        name: str | None,
        program: tree.Program,
        flow: tree.Flow,
        registered: Entries = (),
        *,
        last: str | None = None,
    ) -> str | None:
        """A flow that calls a model needs one that works, before it does anything else.

        `last` is the session's so far. It may be a program's own, which only that program has.
        """
        is_needed = calls_model(program, flow, self.catalogue.with_registered(registered))
        if name is None and last and not is_needed:
            return last
        name = self._models.checked((last or self.default_model) if name is None else name)
        if is_needed:
            self.model(name)
        return name

    def _registered(self, session: str | None) -> Entries:
        return self.catalogue.registered(of_session(self.store, session) if session else ())

    @contextmanager
    def _owning(self, lease: Lease) -> Iterator[Journal]:
        """The run's journal. The lease is kept, unless the block fails."""
        try:
            yield Journal(self.store, lease, partial(self.emit, lease.info.session, lease.info.run))
        except BaseException:
            lease.release()
            raise


@cache
def built_in_loop(file: str) -> tree.Program:
    return load(shipped(file), file, signatures(BUILT_IN))


@cache
def _empty_flow() -> tree.Program:
    return load(_SESSION, "session.flux", {})


def loop_of(program: tree.Program, name: str) -> tree.Flow:
    """The program's own loop of that name, or else the built-in one."""
    own = flows_of(program, ("agent_loop",))
    return own.get(name) or entry_of(built_in_loop(f"{name}.flux"), None, ("agent_loop",))


def known_secrets(config: Config, environ: Mapping[str, str]) -> Secrets:
    return Accounts(config, environ).secrets


def new_session() -> str:
    return os.urandom(6).hex()
