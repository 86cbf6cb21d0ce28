"""The host: it owns what runs share, and every surface starts and resumes its runs here.

Whatever can be wrong with a request is found before its run is recorded, and raised as `UserError`.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias, cast

from msgspec.structs import replace

from flux.built_in import BUILT_IN, WITH_SHELL
from flux.envelope.approval import Approver
from flux.envelope.modes import MODES, Mode, checked_mode, mode_set_by, recorded_mode
from flux.envelope.operation import Operation
from flux.envelope.policy import Caller, Policy, decide
from flux.envelope.rules import Rule
from flux.envelope.secret_files import register_secret_files
from flux.envelope.services import Event
from flux.envelope.settings import Settings
from flux.exceptions import ConfigurationError, InvalidValue, RunError, UserError
from flux.host.answers import Answer, Resolution, find_request
from flux.host.catalogue import Catalogue, Entries, UserFiles, exchange_in, files_in
from flux.host.entrypoints import built_in_loop, calls_model, catalogue, user_files
from flux.host.kinds import AgentRun, Flow, NewSession, RunKind, Turn, kind_of
from flux.host.models import Models, last_model
from flux.host.open_turns import end_open_turns, open_turns
from flux.host.options import RunOptions
from flux.host.registered_code import RegisteredCode
from flux.host.registered_ops import of_session
from flux.host.run import DIRECT_FILE, LOOP_FILE, Run
from flux.integrations.mcp.plugins import Plugins
from flux.interpreter.flows import check_inputs
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Closed, Opened, Remote, Resumed, Subject, now_ms
from flux.journal.run_states import RunStates
from flux.journal.store import Lease, Repeated, RunInfo, Store, check_unused
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.open_store import open_store
from flux.journal.undo_secrets import place_undo_secrets
from flux.journal.views.tool_calls import unasked_doubts
from flux.journal.warm_journals import WarmJournals
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of
from flux.lang.signature import Signature
from flux.media import File, check_files, to_recorded
from flux.models.credentials import SHORTEST_SECRET
from flux.models.prices import cost, unpriced
from flux.secrets.registry import Secrets
from flux.settings.config import (
    Config,
    default_config,
    flux_home,
    load_config,
    os_user,
    remote_policy,
)
from flux.settings.config_file import save_rules
from flux.settings.permissions import given_rules
from flux.system.base import System
from flux.system.local import LocalSystem
from flux.system.outer_folders import outer_folders
from flux.values import Object

if TYPE_CHECKING:
    from flux.models.base import Model

Observer: TypeAlias = Callable[[str, int, Event], None]
"""Called with the session, the run's number and the event."""


class Host:
    """The store, system, secrets, models and catalogue that runs share.

    It cannot be copied or assigned to: what differs between runs is in their `RunOptions`, and a
    method that is given none uses `options`. With no `config`, it reads no file of the Flux home.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        store: Store | str | os.PathLike[str] | None = None,
        config: Config | None = None,
        caller: str | None = None,
        approver: Approver | None = None,
        system: System | None = None,
        model: str | Model | None = None,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        secrets: Mapping[str, str] | None = None,
        environ: Mapping[str, str] = os.environ,
        assume_yes: bool = False,
        mode: Mode | None = None,
        operations: Sequence[Operation] = (),
        listener: Callable[[Event], None] = lambda event: None,
        save_rules: Callable[[Sequence[Rule]], None] = lambda rules: None,
        remote: Remote | None = None,
        user_files: UserFiles | None = None,
        known_secrets: Secrets | None = None,
        read_repository: bool = False,
        add_dirs: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        root = _real(workspace)
        if system is None and not os.path.isdir(root):
            raise UserError(f"the workspace {root} is not a folder")
        if approver is not None and not isinstance(approver, Approver):
            raise UserError(f"{type(approver).__name__} is no approver: it has no 'review'")
        config, mode = config or default_config(), None if mode is None else checked_mode(mode)
        rules = [
            *given_rules("allow", allow, root),
            *given_rules("ask", ask, root),
            *given_rules("deny", deny, root),
        ]
        self._owns_store = isinstance(store, str | os.PathLike)
        self._store = _open_store(store)
        self._home = config.home or flux_home(environ)
        hidden = place_undo_secrets(self.store, self._home)
        if system and add_dirs:
            raise UserError("folders can be added only to a workspace on this machine")
        self.outer = outer_folders(root, environ, read_repository and not system, add_dirs)
        self.system = system or LocalSystem(Path(root), hidden, environ, outer=self.outer)
        self._widest_mode: Mode = "auto"
        self.workspace, self.remote, self.environ = root, remote, environ
        self.user_files = user_files or files_in(config.home)
        self._policy, self._save_rules = config.policy.adding(rules), save_rules
        if config.home and (self.outer.repository or self.outer.added):
            from flux.settings.outer_rules import narrowed_by_outer

            self._policy = narrowed_by_outer(self._policy, config.home, Path(root), self.outer)
        self._models = Models(config, environ)
        self.secrets = self._models.secrets if known_secrets is None else known_secrets
        with_rules = replace(config, policy=self._policy)
        self._plugins = Plugins(with_rules, environ, self.secrets, root, hidden)
        self._exchange = exchange_in(environ, lambda: self.secrets)
        own = {operation.name: operation for operation in operations} | dict(catalogue(config))
        self._catalogue = Catalogue(own, self._plugins, config.home, self._exchange)
        if len(password := getattr(self.store, "password", None) or "") >= SHORTEST_SECRET:
            self.secrets.register("FLUX_STORE", password)
        self.secrets.register_all(secrets or {})
        self.default_model = self.register_model(model) or config.model
        self.warm_journals, self.run_states = WarmJournals(), RunStates()
        self._is_described = False
        self._observers: list[Observer] = []
        self.code = RegisteredCode()
        self.options = RunOptions(  # Last, since it freezes the host.
            caller=caller or os_user(),
            settings=config.settings,
            listener=listener,
            approver=approver,
            assume_yes=assume_yes,
            mode=mode,
        )

    @classmethod
    def configured(cls, workspace: str | os.PathLike[str] = ".", **options: Any) -> Self:
        """A host like the command's, with the user's store and both config files."""
        environ = options.get("environ", os.environ)
        home, root = flux_home(environ), Path(_real(workspace))
        usual: dict[str, Any] = {
            "store": environ.get("FLUX_STORE") or home,
            "config": options.pop("config", None) or load_config(home, root),
            "save_rules": partial(save_rules, home, root),
            "user_files": partial(user_files, home),
        }
        return cls(root, **usual | options)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and hasattr(self, "options"):
            raise AttributeError(f"a host is not assigned to; give the run options, not '{name}'")
        super().__setattr__(name, value)

    def __copy__(self) -> NoReturn:
        raise TypeError("a host is not copied; give the run options of its own")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End its processes and connections, and close a store that it opened."""
        async with AsyncExitStack() as closing:
            if self._owns_store:
                closing.callback(self.store.close)
            for part in (self.system, self._models, self._plugins, self._exchange):
                if part:
                    closing.push_async_callback(part.aclose)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Keep the store off the event loop meanwhile, for the tasks that start from now on."""
        from flux.journal.served_store import ServedStore

        if isinstance(self.store, MemoryStore | ServedStore):
            yield
            return
        if check_key := getattr(self._store, "check_key", None):
            check_key()  # Or the service would look healthy, and refuse all work.
        served = ServedStore(self._store)
        self._store = cast(Store, served)
        try:
            async with served.serving():
                yield
        finally:
            if not served.is_stalled:  # Or closing the host would wait for the store.
                self._store = served.direct

    @property
    def store(self) -> Store:
        return self._store

    def erase(self, sessions: Sequence[str], by: str) -> list[str]:
        """Delete the sessions for good, and give the forks that still hold copies."""
        from flux.host.deletion import delete

        for session in sessions:
            self.warm_journals.forget(session)
            self.run_states.forget(session)
        return delete(self.store, self._home, sessions, by)

    @property
    def caller(self) -> str:
        return self.options.caller

    @property
    def settings(self) -> Settings:
        return self.options.settings

    @property
    def widest_mode(self) -> Mode:
        """The widest default that a remote project allows, once the host is prepared."""
        return self._widest_mode

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def catalogue(self) -> Catalogue:
        return self._catalogue

    @property
    def operations(self) -> Mapping[str, Operation]:
        """All but the registered ops, which depend on the session."""
        return self._catalogue.operations

    def add(self, operation: Operation) -> None:
        if operation.name in (*self.operations, *WITH_SHELL, MODEL_CALL):
            raise UserError(f"there is already an operation called '{operation.name}'")
        self._catalogue = self._catalogue.with_operations({operation.name: operation})

    async def screen_input(self, prompt: str, options: RunOptions) -> RunOptions:
        """The options for one turn on this prompt, which an agent's input guardrails have seen."""
        if options.agent:
            options = self.code.with_agent(options.agent, options)
        if options.hooks:
            await options.hooks.screen(prompt, options)
        return options

    def options_for(self, opened: Opened) -> RunOptions:
        """The options that a recorded run is resumed with, unless it is given others."""
        return self.code.app_options(opened) or self.options

    def register_model(self, model: str | Model | None) -> str | None:
        """The name that runs know a model by. A program's own model is given one."""
        return model if model is None or isinstance(model, str) else self._models.register(model)

    def model(self, name: str | None) -> Model:
        return self._models.get(name)

    def model_name(self, name: str) -> str | None:
        """As a run records it. Raises `ConfigurationError` for one that names no model."""
        return self._models.checked(name)

    def save_rules(self, rules: Sequence[Rule]) -> None:
        """Keep the rules that a person chose with "always"."""
        self._save_rules(rules)
        self._policy = self._policy.adding(rules)

    def observe(self, observer: Observer) -> Callable[[], None]:
        """Tell it each event of every run, until the function that this gives is called."""
        self._observers.append(observer)

        def stop() -> None:
            if observer in self._observers:
                self._observers.remove(observer)

        return stop

    def emit(self, options: RunOptions, session: str, run: int, event: Event) -> None:
        options.listener(event)
        for observer in tuple(self._observers):
            observer(session, run, event)

    async def prepare(self, options: RunOptions | None = None) -> None:
        """Before any run: reach the system, and read its secret files and the saved operations."""
        try:
            if not self._is_described:
                root = (await self.system.describe()).workspace
                if self.remote:
                    await self._narrow_by_remote_project(root)
                self._is_described = True
            await register_secret_files(self.system, self._policy, self.secrets)
        except RunError as error:
            raise ConfigurationError(str(error)) from None
        catalogue, caller = self.catalogue_of(options), Caller((options or self.options).caller)

        def may_read(path: str) -> bool:
            verdict = decide(self._policy, caller, BUILT_IN["read"], [Subject("read", path)])
            return verdict.decision == "allow"

        await catalogue.discover()
        await catalogue.read_saved(self.system, self.user_files, self.secrets, may_read)
        if catalogue is self._catalogue:
            await self.code.find_tools()

    def catalogue_of(self, options: RunOptions | None) -> Catalogue:
        return (options and options.catalogue) or self._catalogue

    def signatures(
        self, session: str | None = None, options: RunOptions | None = None
    ) -> Mapping[str, Signature]:
        """Those of all that a new run, in that session or a new one, can call."""
        return self.catalogue_of(options).signatures(self._registered(session, options))

    def load(
        self, source: str, file: str, session: str | None = None, options: RunOptions | None = None
    ) -> tree.Program:
        """The checked program. Raises `InvalidProgram`, showing every error."""
        return load(self.secrets.redact(source), file, self.signatures(session, options))

    def start_flow(
        self,
        program: tree.Program,
        inputs: Object,
        *,
        options: RunOptions | None = None,
        entry: str | None = None,
        session: str | None = None,
        model: str | None = None,
    ) -> Run:
        flow = entry_of(program, entry, ("flow",))
        return self.start(Flow(), program, flow, inputs, options, session, model)

    def start_turn(
        self,
        prompt: str,
        *,
        options: RunOptions | None = None,
        session: str | None = None,
        model: str | None = None,
        loop: tree.Program | None = None,
        skills: Sequence[str] = (),
        event: str | None = None,
        parts: Sequence[File] = (),
        checks: Object | None = None,
    ) -> Run:
        """A turn that is still open in the session is ended: its calls will never run.

        A turn of the Python agent that the options name leaves those that are parked waiting.
        `checks` holds the `check` and `output_schema` that the coding agent's answer must pass.
        """
        if not (prompt.strip() or parts):
            raise UserError("the prompt is empty")
        check_files(parts)
        if options and (name := options.agent):
            if loop or skills or model:
                raise UserError(f"the agent '{name}' has its own model, and takes no loop or skill")
            options = self.code.with_agent(name, options)
            assert options.hooks
            given = options.hooks.inputs(
                prompt, parts, self.store.recent(session) if session else []
            )
            return self.start_agent(AgentRun(name=name, event=event), given, options, session)
        program = loop or built_in_loop(LOOP_FILE)
        flow = entry_of(program, None, ("agent_loop", "flow"))
        inputs = {"input": prompt} | ({"skills": list(skills)} if skills else {})
        inputs |= checks or {}
        if parts:
            inputs["parts"] = to_recorded(list(parts))
        return self.start(Turn(event=event), program, flow, inputs, options, session, model)

    def start_agent(
        self, kind: AgentRun, inputs: Object, options: RunOptions, session: str | None
    ) -> Run:
        program = built_in_loop(DIRECT_FILE)
        flow = entry_of(program, None, ("agent_loop",))
        return self.start(kind, program, flow, inputs, options, session)

    def start_session(self, options: RunOptions | None = None, session: str | None = None) -> str:
        """A session with no turn yet. Its first run does nothing but say whose it is."""
        program = _empty_flow()
        flow = entry_of(program, None, ("flow",))
        with ExitStack() as owning, self.store.atomically():  # Both records take one sync.
            journal = self.start(NewSession(), program, flow, {}, options, session).journal
            owning.callback(journal.release)
            journal.append(Closed("done"))
        return journal.session

    def start_compaction(
        self, session: str, model: str | None = None, options: RunOptions | None = None
    ) -> Run:
        """A run that summarizes the session. An open turn would be lost behind the summary."""
        if open_turns(self.store.recent(session)):
            raise UserError("a turn of this session is still open; finish it before compacting")
        program = self.load("flow compact\n  return compact_history()\n", "compact.flux")
        return self.start_flow(program, {}, options=options, session=session, model=model)

    def start(
        self,
        kind: RunKind,
        program: tree.Program,
        flow: tree.Flow,
        inputs: Object,
        options: RunOptions | None = None,
        session: str | None = None,
        model: str | None = None,
    ) -> Run:
        """Check a new run and record its start. The caller then executes it."""
        options = options or self.options
        try:
            check_inputs(flow, inputs, open=kind.takes_any_input)
        except InvalidValue as error:
            raise UserError(str(error)) from None
        earlier = self.store.recent(session) if session else []
        if earlier and kind.event:
            raise Repeated(earlier[0].session)
        if earlier:  # Or a late copy of a request would withdraw the turn that the first began.
            check_unused(self.store, options.request)
        catalogue = self.catalogue_of(options)
        registered: Entries = ()
        if not kind.is_self_contained:
            last = None
            if model is None and earlier:
                last = last_model(self.store.records(earlier[-1].session, earlier[-1].run))
            registered = self._registered(session, options)
            model = self.choose_model(model, program, flow, registered, last=last, options=options)
        prices = options.settings.prices
        if model and options.max_cost and cost(model, {}, now_ms(), prices) is None:
            raise ConfigurationError(unpriced(model))
        withdrawn = end_open_turns(self.store, earlier, options) if isinstance(kind, Turn) else ()
        mode = kind.fixed_mode or options.mode or self._policy.mode
        opened = Opened(
            mode=kind.mode,
            event=kind.event,
            file=program.file,
            source=program.source,
            entry=flow.name,
            inputs=self.secrets.redact(inputs),
            caller=options.caller,
            workspace=self.workspace,
            catalogue=self.secrets.redact_constant(catalogue.fixed.schemas),
            strict_fields=True,
            unexposed=catalogue.fixed.unexposed,
            registered=registered,
            remote=self.remote,
            model=model,
            max_cost=options.max_cost,
            origin=options.origin,
            permission_mode=None if mode == "ask" else mode,
            withdrew=withdrawn,
            approval_ms=options.approval_ms,
            request=options.request,
            reads_repository=self.outer.repository is not None,
            added_folders=self.outer.added,
        )
        opened = kind.record(opened, options)
        lease = self.store.begin(session or new_session(), opened)
        with self._owning(lease, options, opened) as journal:
            self.emit(options, journal.session, journal.run, opened)
            return Run(self, kind, options, journal, program, flow, model)

    def resume(
        self,
        info: RunInfo,
        answer: Answer | None = None,
        *,
        options: RunOptions | None = None,
        step: str | None = None,
        model: str | None = None,
        given_at: int | None = None,
        goes_on: bool = True,
        force: bool = False,
    ) -> Run:
        """Take over a parked or interrupted run, in this host's workspace.

        An answer that names no step reaches no request that was made after it was `given_at`.
        Unless the run `goes_on`, it needs neither its code nor a model that works.
        """
        options = options or self.options_for(self.store.opened(info.session, info.run))
        agent = self.store.opened(info.session, info.run).agent
        if agent and (self.code.has_agent(agent) or agent == options.agent):
            options = self.code.with_agent(agent, options)
        lease = self.store.claim(info.session, info.run, force=force)
        with self._owning(lease, options) as journal:
            opened, kind = journal.opened, kind_of(journal.opened)
            check_unused(self.store, options.request)
            if journal.has_ended:
                raise UserError(f"session {info.session} has nothing to resume: its run has ended")
            self.check_system(opened)
            catalogue = self.catalogue_of(options)
            if catalogue.exchange:
                catalogue.exchange.check_resumable(journal.records, catalogue.operations)
            program, flow = self.program_of(opened, options)
            named, model = model, model or last_model(journal.records)
            if goes_on:
                kind.check(options)
            if goes_on and options.hooks:
                options.hooks.check(journal.records)
            if goes_on and not kind.is_self_contained:
                model = self.choose_model(
                    named, program, flow, opened.registered, last=model, options=options
                )
            for doubt in unasked_doubts(journal.records) if isinstance(answer, Resolution) else ():
                journal.append(doubt)
            given = answer and find_request(journal, answer, step)
            if given and step is None and given_at is not None and given[0].at > given_at:
                raise UserError("someone else answered first, and the run now asks something new")
            mode = options.mode or self._mode_to_resume_in(journal)
            # A key must never be on record without the answer that came with it.
            with self.store.atomically() if options.request else nullcontext():
                journal.append(Resumed(options.caller, self.workspace, model, options.request))
                run = Run(self, kind, options, journal, program, flow, model)
                run.set_mode(mode)
                if given:
                    run.answer(*given)
            return run

    def works_here(self, info: RunInfo) -> bool:
        """Whether the run is of this workspace, or needs none."""
        is_ours = info.workspace == self.workspace
        return is_ours or self.store.opened(info.session, info.run).portable

    def check_workspace(self, info: RunInfo) -> None:
        """Taking a run over would move it here, and its effects with it."""
        if not self.works_here(info):
            raise UserError(
                f"session {info.session} works in {info.workspace}; resume it from a host there"
            )

    def check_system(self, opened: Opened) -> None:
        if (opened.remote and opened.remote.url) != (self.remote and self.remote.url):
            where = f"on {opened.remote.url}" if opened.remote else "on this machine"
            raise UserError(f"that run works {where}, and cannot go on anywhere else")

    def program_of(
        self, opened: Opened, options: RunOptions | None = None
    ) -> tuple[tree.Program, tree.Flow]:
        known = self.catalogue_of(options).signatures(opened.registered)
        program = load(opened.source, opened.file, known, stored=True)
        return program, kind_of(opened).entry(program, opened.entry)

    def choose_model(
        self,
        name: str | None,
        program: tree.Program,
        flow: tree.Flow,
        registered: Entries = (),
        *,
        last: str | None = None,
        options: RunOptions | None = None,
    ) -> str | None:
        """A flow that calls a model needs one that works, before it does anything else.

        `last` is the session's so far. It may be a program's own, which only that program has.
        """
        operations = self.catalogue_of(options).with_registered(registered)
        is_needed = calls_model(program, flow, operations)
        if name is None and last and not is_needed:
            return last
        name = self._models.checked((last or self.default_model) if name is None else name)
        if is_needed:
            self.model(name)
        return name

    async def _narrow_by_remote_project(self, root: str) -> None:
        narrowed = await remote_policy(replace(self._policy, mode="auto"), self.system, root)
        self._widest_mode = narrowed.mode
        mode = min(self._policy.mode, narrowed.mode, key=MODES.index)
        self._policy = replace(narrowed, mode=mode)

    def _mode_to_resume_in(self, journal: Journal) -> Mode:
        """A new fork may leave out the change that narrowed its parent's mode, and is no wider."""
        mode, parent = recorded_mode(journal.filtered(mode_set_by)), journal.opened.forked_from
        if parent is None or any(isinstance(record, Resumed) for record in journal.records):
            return mode
        last = recorded_mode(self.store.records(parent.session, parent.run))
        return min(mode, last, key=MODES.index)

    def _registered(self, session: str | None, options: RunOptions | None) -> Entries:
        own = of_session(self.store, session) if session else ()
        return self.catalogue_of(options).registered(own)

    @contextmanager
    def _owning(
        self, lease: Lease, options: RunOptions, begun: Opened | None = None
    ) -> Iterator[Journal]:
        """The run's journal. The lease is kept, unless the block fails."""
        journal = None
        try:
            emit = partial(self.emit, options, lease.info.session, lease.info.run)
            earlier = self.warm_journals.take(lease.info.session, lease.info.run)
            journal = Journal(self.store, lease, emit, earlier=earlier, begun=begun)
            yield journal
        except BaseException:
            lease.release()
            if journal:
                self.warm_journals.keep(journal)
            raise


def new_session() -> str:
    return os.urandom(6).hex()


@cache
def _empty_flow() -> tree.Program:
    return load("flow session\n", "session.flux", {})


def _real(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _open_store(store: Store | str | os.PathLike[str] | None) -> Store:
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    if not isinstance(store, str | os.PathLike):
        raise UserError(f"{type(store).__name__} is no store; give a Store, or a folder")
    return open_store(store)
