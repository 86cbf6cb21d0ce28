"""One conversation, which does one thing at a time and knows nothing of any screen."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.approval import Request, Review
from flux.envelope.services import Event
from flux.envelope.steering import STEERED
from flux.exceptions import FluxError, UserError
from flux.host import cancel as cancelling
from flux.host.answers import Answer, Resolution, Value, runs_of
from flux.host.entrypoints import built_in_loop
from flux.host.host import Host
from flux.host.kinds import AgentRun, Undo, kind_of
from flux.host.models import last_model
from flux.host.options import MAX_MODEL_CALLS, RunOptions
from flux.host.preview import check_skills
from flux.host.run import LOOP_FILE, Outcome, Run
from flux.journal.cancel import is_cancelled
from flux.journal.journal import unanswered
from flux.journal.records import DURING, ENDED, Asked, Doubt, Opened, Question
from flux.journal.store import RunInfo
from flux.journal.views.queries import current
from flux.lang.entries import entry_of
from flux.models.names import GPT
from flux.present.requests import TURN_WITHDRAWN, WITHDRAWN
from flux.present.terminal import escape_control, one_line
from flux.services.chat import commands, prompts
from flux.services.chat.completion import Completer
from flux.services.chat.history import History
from flux.services.chat.images import Images
from flux.services.chat.inbox import ONLY_LOOK, Inbox
from flux.services.chat.modes import Modes
from flux.services.chat.status import SessionStatus
from flux.services.chat.transcript import Transcript, notice, said
from flux.services.chat.view import Notice, Status, View
from flux.settings.file_io import LARGEST
from flux.values import well_formed

_NO_MODEL = (
    f"No model is chosen. Choose one with /model, as in `/model sonnet` or `/model openai/{GPT}`;"
    " `/model mock` works offline."
)
_MUST_WAIT = "That command must wait until the turn ends. The request is still open."
_SECONDS_TO_PARK = 2


class Options(Struct, frozen=True):
    """The options of a conversation. `session` is the whole id of one to continue."""

    home: Path
    model: str | None = None
    session: str | None = None
    skills: tuple[str, ...] = ()
    effort: str | None = None
    max_model_calls: int = MAX_MODEL_CALLS
    offers_auto: bool = False
    """Whether to offer `auto` mode, if this workspace has not had the offer."""
    finishes_turn: bool = True
    """Whether resuming a session goes on with its unfinished turn."""


class _Notices(logging.Handler):
    def __init__(self, show: Callable[[Notice], None]) -> None:
        super().__init__(logging.WARNING)
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(notice(record.getMessage(), "warning"))


class Chat:
    """A conversation, and the approver of its runs. Closing the host is left to whoever made it."""

    view: View

    def __init__(self, host: Host, options: Options) -> None:
        self.host, self.options = host, options
        self.session: str | None = None
        self.agent: str | None = None
        """The registered Python agent that takes its turns, in place of the coding agent."""
        self.chosen_model = options.model
        self._last_model: str | None = None
        self.history, self.completer = History(options.home), Completer(host)
        self.images = Images(host.workspace)
        self._status, self._transcript = SessionStatus(host.settings, host.model), Transcript()
        self._inbox = Inbox(self.images, self.choose, self._on_read)
        self._queue = self._inbox.queue
        self._unsent: list[str] = []
        """What was queued when the job under way was cancelled."""
        self.edit_prompt: Callable[[str], None] = self._show_unsent
        """Gives text back to the person. A view with an input box puts its own function here."""
        self._run: Run | None = None
        self._request: Request | None = None
        """The one that the person is being asked to approve."""
        self._woken = asyncio.Event()
        self._job: asyncio.Task[None] | None = None
        self._asking = prompts.Asking()
        self._early_warnings: list[Notice] = []
        self._is_quitting = False
        self.modes = Modes(host, options.home, lambda it: self.view.show(it), self._mode_changed)
        self._offer: asyncio.Task[None] | None = None
        host.observe(self._observe)

    @property
    def run_options(self) -> RunOptions:
        return replace(
            self.host.options,
            agent=self.agent,
            approver=self,
            person=self._inbox,
            mode=self.modes.current,
            effort=self.options.effort,
            max_model_calls=self.options.max_model_calls,
        )

    @property
    def model(self) -> str | None:
        """None for a Python agent, which has its own."""
        if self.agent:
            return None
        return self.chosen_model or self._last_model or self.host.default_model

    @property
    def status(self) -> Status:
        return Status(
            escape_control(self.model or self.agent or "no model"),
            self._status.context(self.model) if self.model else "",
            self._status.cost,
            is_busy=self._job is not None,
            queued=tuple(escape_control(one_line(text, 200)) for text in self._queue),
            mode=self.modes.label,
            plan=self._transcript.plan,
        )

    async def check_skills(self) -> None:
        """Raises for a bad one before there is a view. Warnings are kept until there is."""
        logging.getLogger("flux").addHandler(warnings := _Notices(self._early_warnings.append))
        try:
            await self.host.prepare()
            await check_skills(self.host, self.options.skills)
        finally:
            logging.getLogger("flux").removeHandler(warnings)

    async def run(self, view: View) -> None:
        """Drive the view until the person quits. Call it once, when the view can show entries."""
        self.view = view
        updating = asyncio.create_task(self._status.keep_current(self._show_status))
        logging.getLogger("flux").addHandler(warnings := _Notices(view.show))
        try:
            for warning in self._early_warnings:
                view.show(warning)
            await self._run_job(self._begin)
            while not self._is_quitting:
                if self._queue:
                    await self._run_job(partial(self._take, self._queue.popleft()))
                else:
                    self._woken.clear()
                    await self._wait_for_input()
        finally:
            updating.cancel()
            logging.getLogger("flux").removeHandler(warnings)

    def submit(self, text: str) -> None:
        """A prompt or a slash command, shown as `Said` when it is taken. A prompt steers a turn."""
        text = well_formed(text).strip()
        word = text.partition(" ")[0]
        self._withdraw_offer()  # At once, since the next line of a paste could be a "y".
        if text == "/quit":
            self.quit()
        elif (self._job and word == "/mode") or (self._asking.is_open and word in ONLY_LOOK):
            self._look = asyncio.create_task(self._aside(text))
        elif text:
            if self._asking.is_open and commands.is_command(text):
                self.view.show(notice(_MUST_WAIT, "warning"))
            self._queue.append(text)
            self._woken.set()
            if self._request and self._is_overtaken(self._request):
                self._asking.withdraw()
            if self._job:
                self._show_status()

    def cancel(self) -> None:
        """Cancel what is under way and give back what is queued. The session stays."""
        self._unsent += self._queue
        self._queue.clear()
        if not self._job:
            self._give_back()
        elif not self._job.cancelling():
            self._job.cancel()

    def quit(self) -> None:
        """Have `run` return. A turn that waits for an answer is parked, and any other cancelled."""
        self._is_quitting = True
        self._queue.clear()
        self._woken.set()
        grace = _SECONDS_TO_PARK if self._asking.give_up() else 0
        asyncio.get_running_loop().call_later(grace, self.cancel)

    async def review(self, request: Request) -> Review | None:
        agent = self._transcript.agent_at(request.step)
        proposal = prompts.proposal_of(request, agent, self.host.settings)
        decision, self._request = None, request
        try:
            if not self._is_overtaken(request):
                decision = await self._asking.answer(partial(self.view.ask_approval, proposal))
        except asyncio.CancelledError:
            if self._job and not self._job.cancelling():  # As when the command that asked ends.
                self.view.show(notice(WITHDRAWN, "warning"))
            raise
        finally:
            self._request = None
        if decision is None:
            is_overtaken = self._is_overtaken(request)
            return Review(False, self.host.caller, STEERED.message) if is_overtaken else None
        reason = well_formed(decision.reason).strip() or None
        return Review(
            decision.choice != "no", self.host.caller, reason, decision.choice == "always"
        )

    async def choose(self, question: str, options: tuple[str, ...]) -> str | None:
        return await self._asking.answer(partial(self.view.ask_question, question, options))

    def usable(self, model: str) -> str | None:
        """The name that it goes by. Raises `ConfigurationError` if a turn could not use it."""
        loop = built_in_loop(LOOP_FILE)
        return self.host.choose_model(model, loop, entry_of(loop, None, ("agent_loop",)))

    def leave_session(self) -> None:
        self.session = None
        self._transcript = Transcript()
        self._status.reset()
        self.view.clear()

    async def resume(self, session: str) -> None:
        """Show the session so far, and go on with what it has not finished."""
        host = self.host
        runs = runs_of(host.store, session)
        records = [host.store.records(session, info.run) for info in runs]
        opened, at = records[-1][0], current(runs)
        assert isinstance(opened, Opened)
        if not host.works_here(at):
            raise UserError(f"that session works in {at.workspace}; run `flux --session {session}`")
        host.check_system(opened)
        if isinstance(kind := kind_of(opened), AgentRun):
            kind.check(self.run_options)
        self.leave_session()
        self.session, self._last_model = session, last_model(records[-1])
        self._status.recall(records)
        if turns := [info for info in runs if info.mode == "turn" or info.status not in ENDED]:
            self.modes.recall(records[turns[-1].run - 1])
        for info, recorded in zip(runs, records, strict=True):
            for entry in self._transcript.stored_entries(info.run, recorded):
                self.view.show(entry)
        self._show_status()
        if at.status not in ENDED and not self.options.finishes_turn:
            how = f"A new message withdraws it, and `flux resume {session}` goes on with it."
            self.view.show(notice(f"The last turn is unfinished. {how}", "warning"))
        elif at.status not in ENDED:
            await self.run_to_end(self._resume_run(at))

    async def after_clean_up(self, start: Callable[[], Run]) -> Run:
        """Start a run, once those whose place it takes have cleaned up."""
        cancel = partial(cancelling.cancel, self.host, options=self.run_options)
        return await cancelling.after_clean_up(start, cancel)

    async def run_to_end(self, run: Run) -> Outcome:
        """Run it to its end, putting to the person whatever it parks on."""
        store, session, number = self.host.store, run.journal.session, run.journal.run
        try:
            while True:
                self._run = run
                self.modes.follow(run)
                outcome = await run.execute()
                pending = unanswered(run.journal.records) if outcome.pending else []
                info = runs_of(store, session)[number - 1]
                if not pending or not (resumed := await self._answered(info, pending[0])):
                    break
                run = resumed
        except asyncio.CancelledError:
            if not (self._is_quitting or is_cancelled(run.journal.records)):
                why = "cancelled as it waited for an answer"
                await cancelling.cancel(self.host, session, number, why, self.run_options)
            raise
        finally:
            self._run = None
            for entry in self._transcript.loose_ends():
                self.view.show(entry)
        if outcome.pending and not self._is_quitting:
            self.view.show(notice(f"Parked. `/resume {session}` asks again.", "warning"))
        elif outcome.error:
            self.view.show(notice(outcome.error, "error"))
        elif isinstance(outcome.result, str) and isinstance(run.kind, Undo):
            self.view.show(notice(outcome.result))
        return outcome

    def _is_overtaken(self, request: Request) -> bool:
        """Whether a message has come that the model must read before these calls can start."""
        if not self._run or f"/{DURING}/" in request.step:
            return False
        return any(self._run.steering.stops(action.use) for action in request.actions)

    def _on_read(self, messages: Sequence[str]) -> None:
        for text in messages:
            self._remember(self.host.secrets.redact(text))
        self._show_status()

    def _remember(self, redacted: str) -> None:
        try:
            self.history.add(redacted)
        except UserError as error:
            self._show_error(error)

    def _give_back(self) -> None:
        if self._unsent:
            text, self._unsent = "\n".join(self._unsent), []
            self.edit_prompt(text)

    def _show_unsent(self, text: str) -> None:
        self.view.show(notice(f"Not sent: {self.host.secrets.redact(text)}"))

    def _resume_run(
        self, info: RunInfo, answer: Answer | None = None, step: str | None = None
    ) -> Run:
        model = self.chosen_model
        return self.host.resume(info, answer, options=self.run_options, step=step, model=model)

    async def _answered(self, info: RunInfo, asked: Asked) -> Run | None:
        """The run, taken over with the person's answer. One that will not do is asked for again."""
        while answer := await self._answer(asked):
            try:
                return self._resume_run(info, answer, asked.step)
            except UserError as error:
                if asked not in unanswered(self.host.store.records(info.session, info.run)):
                    raise
                self._show_error(error)
        return None

    async def _answer(self, asked: Asked) -> Answer | None:
        match asked.request:
            case Question() as question:
                text = await self.choose(*prompts.question_of(question))
                return None if text is None else Value(well_formed(text), is_typed=True)
            case Doubt() as doubt:
                settle = partial(self.view.ask_doubt, prompts.doubt_of(doubt))
                settled = await self._asking.answer(settle)
                return settled and Resolution(settled)
        return None  # An approval was put to the person as it arose.

    async def _wait_for_input(self) -> None:
        """An offer stands only before the first turn, when no "y" can be meant for the model."""
        if self.options.offers_auto and self.model and not self.session:
            offer = partial(self.modes.offer_auto, self.view.ask_offer)
            self._offer = asyncio.create_task(self._attempt(offer))
        try:
            await self._woken.wait()
        finally:
            self._withdraw_offer()

    def _withdraw_offer(self) -> None:
        if self._offer and self._offer is not asyncio.current_task():
            self._offer.cancel()

    def _mode_changed(self) -> None:
        self._withdraw_offer()
        self._show_status()

    async def _run_job(self, action: Callable[[], Awaitable[None]]) -> None:
        self._job = asyncio.create_task(self._attempt(action))
        self._show_status()
        try:
            await self._job
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self.view.show(notice("Cancelled.", "warning"))
        finally:
            self._job = None
        self._give_back()
        self.completer.forget()
        self._show_status()

    async def _aside(self, command: str) -> None:
        """Run a command at once, beside the turn. A request stays open."""
        self.view.show(said(self.host.secrets.redact(command)))
        await self._attempt(partial(commands.carry_out, self, command))

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            await action()
        except FluxError as error:
            self._show_error(error)

    async def _begin(self) -> None:
        if self.options.session:
            await self.host.prepare()
            await self.resume(self.options.session)
        await self.modes.warn()
        if self.model:
            self.usable(self.model)
        elif not self.agent:
            self.view.show(notice(_NO_MODEL, "warning"))

    async def _take(self, text: str) -> None:
        if len(text.encode()) > LARGEST:
            raise UserError("that message is larger than 8 MiB, the limit for a prompt")
        await self.host.prepare()  # First, since it learns the secrets to redact.
        redacted = self.host.secrets.redact(text)
        self.view.show(said(redacted))
        self._remember(redacted)
        if commands.is_command(text):
            await commands.carry_out(self, text)
        else:
            await self.take_turn(text)

    async def take_turn(self, text: str) -> None:
        if not (self.model or self.agent):
            self.view.show(notice(_NO_MODEL, "warning"))
        else:
            start = partial(
                self.host.start_turn,
                text,
                session=self.session,
                model=self.model,
                options=await self.host.screen_input(text, self.run_options),
                skills=self.options.skills,
                parts=self.images.named_in(text),
            )
            run = await self.after_clean_up(start)
            self.session = run.journal.session
            if run.journal.opened.withdrew:
                self.view.show(notice(TURN_WITHDRAWN, "warning"))
            await self.run_to_end(run)

    def _observe(self, session: str, run: int, event: Event) -> None:
        plan = self._transcript.plan
        for entry in self._transcript.entries(run, event):
            self.view.show(entry)
        if self._status.take(event) or plan != self._transcript.plan:
            self._show_status()

    def _show_error(self, error: FluxError) -> None:
        self.view.show(notice(self.host.secrets.redact(str(error)), "error"))

    def _show_status(self) -> None:
        self.view.show_status(self.status)
