"""The screen of `flux tui`. It draws what the chat shows, and decides nothing itself."""

import asyncio
import signal
from time import monotonic

from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.containers import Horizontal
from textual.widgets import Static

from flux.envelope.recovery import Settled
from flux.exceptions import UserError
from flux.present.terminal import one_line, spinner
from flux.services.chat import answers
from flux.services.chat.chat import Chat
from flux.services.chat.transcript import said
from flux.services.chat.view import Decision, Entry, Notice, Proposal, Status, ends_long_wait
from flux.surfaces.tui.drawing import Asked
from flux.surfaces.tui.menus import Choices, Completions
from flux.surfaces.tui.prompt import Prompt
from flux.surfaces.tui.transcript import Transcript

_KEYS = ("Ctrl-D quit", "Shift-Tab mode", "Ctrl-J new line", "Ctrl-O unfold")
_QUEUED_SHOWN = 3


class Tui(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    VERTICAL_BREAKPOINTS = [(0, "-short"), (18, "-tall")]  # noqa: RUF012

    def __init__(self, chat: Chat) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # The terminal's own colours, be they light or dark.
        self.conversation: asyncio.Task[None] | None = None
        self._chat, self._status, self._busy_since = chat, chat.status, monotonic()
        self._transcript = Transcript()
        self._prompt = Prompt(self._take, chat.history.read, chat.images)
        chat.edit_prompt = self._prompt.put_back
        self._choices, self._completions = Choices(self._prompt), Completions(self._prompt)
        self._activity, self._standing = Static(id="activity"), Static(id="status")

    def compose(self) -> ComposeResult:
        yield self._transcript
        yield self._activity
        yield self._choices
        yield Horizontal(Static("❯", id="mark"), self._prompt, id="input")  # noqa: RUF001
        yield self._completions
        yield self._standing

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.1, self._show_activity, pause=True)
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())
        self.show_status(self._status)
        self.conversation = asyncio.create_task(self._chat.run(self))
        self.conversation.add_done_callback(lambda _: self.exit())

    def on_resize(self) -> None:
        self.call_later(self._show_standing)

    def show(self, entry: Entry) -> None:
        self._transcript.show(entry)

    def clear(self) -> None:
        self._transcript.clear()

    def show_status(self, status: Status) -> None:
        if ends_long_wait(self._status, status, monotonic() - self._busy_since):
            self.bell()
        if not self._status.is_busy:
            self._busy_since = monotonic()
        self._status = status
        (self._ticker.resume if status.is_busy else self._ticker.pause)()
        self._show_activity()
        self._show_standing()

    async def ask_approval(self, proposal: Proposal) -> Decision | None:
        always = f"Always: {proposal.warning}" if proposal.warning else "Always"
        labels = {"y": "Yes", **({"a": always} if proposal.always else {}), "n": "No"}
        text = await self._ask(proposal, labels, "Answer, or say why not; then Enter")
        decision = answers.decision(text, bool(proposal.always)) or Decision("no", text)
        detail = proposal.always if decision.choice == "always" else decision.reason
        self._keep(decision.choice.capitalize() + (f": {detail}" if detail else ""))
        return decision

    async def ask_question(self, question: str, options: tuple[str, ...]) -> str | None:
        labels = {str(number): option for number, option in enumerate(options, 1)}
        invitation = "Or answer in your own words" if options else "Your answer"
        chosen = answers.choice(await self._ask(Asked(question), labels, invitation), options)
        self._keep(chosen)
        return chosen

    async def ask_doubt(self, doubt: str) -> Settled | None:
        labels = dict(zip("1234", [*answers.SETTLEMENTS.values(), "later"], strict=True))
        text = await self._ask(Asked(doubt), labels, "Its number, then Enter")
        settled = answers.settlement(text)
        self._keep(answers.SETTLEMENTS[settled] if settled else "later")
        return settled

    async def ask_offer(self, offer: str) -> bool:
        labels, in_words = {"y": "Yes", "n": "No"}, "Answer, or just type your message"
        return bool(
            answers.yes_or_no(await self._ask(Asked(offer), labels, in_words, is_optional=True))
        )

    async def _ask(
        self,
        request: Proposal | Asked,
        labels: dict[str, str],
        in_words: str,
        *,
        is_optional: bool = False,
    ) -> str:
        """The line that was typed, or the key of the label that was chosen."""
        if not is_optional:
            self.bell()
        self._transcript.hold(request)
        try:
            answer = await self._choices.ask(labels, in_words, is_optional)
        finally:
            self._transcript.follow()
        return answer if isinstance(answer, str) else list(labels)[answer]

    def _keep(self, answer: str) -> None:
        self.show(said(self._chat.host.secrets.redact(answer)))

    @work(exclusive=True)
    async def on_text_area_changed(self) -> None:
        typed = self._prompt.before_cursor
        is_answer = self._choices.is_open and not self._choices.is_optional
        is_wanted = typed and not (is_answer or self._prompt.is_recalled)
        found = await self._chat.completer.complete(typed) if is_wanted else []
        self._completions.suggest(typed, found)

    def _take(self, key: events.Key) -> bool:
        if self._choices.take(key) or self._completions.take(key.key):
            return True
        match key.key:
            case "enter":
                self._submit()
            case "ctrl+c" | "escape" if self._status.is_busy:
                self._chat.cancel()
            case "ctrl+c":
                self._prompt.pop()
            case "ctrl+d" if not self._prompt.text:
                self._chat.quit()
            case "shift+tab":
                self._chat.modes.cycle()
            case "ctrl+v":
                self._paste_image()
            case "ctrl+o":
                self._transcript.fold_all()
            case "pageup" | "pagedown":
                self._transcript.turn_page(-1 if key.key == "pageup" else 1)
            case "ctrl+end":
                self._transcript.follow()
            case "ctrl+z":
                self.action_suspend_process()
            case _:
                return key.key == "tab"
        return True

    def _paste_image(self) -> None:
        try:
            self._prompt.complete(self._chat.images.attach_clipboard(), 0)
        except UserError as error:
            self.show(Notice(str(error), "warning"))

    def _submit(self) -> None:
        if (text := self._prompt.pop()).strip():
            self._chat.submit(text)
            if not self._choices.is_asking or text.startswith("/"):
                self._transcript.follow()

    def _show_activity(self) -> None:
        seconds, queued = monotonic() - self._busy_since, self._status.queued
        if self._choices.is_asking and not self._choices.is_optional:
            is_held_up = self._prompt.text and not self._choices.is_open
            how = "send or erase your message to answer" if is_held_up else "Ctrl-C cancels"
            doing = Text.assemble(("Waiting for you", "bold yellow"), (f" · {how}", "dim"))
        elif self._status.is_busy:
            about = f" · {seconds:.0f}s · Ctrl-C cancels"
            doing = Text.assemble((f"{spinner(seconds)} Working", "cyan"), (about, "dim"))
        else:
            doing = Text()
        lines = [f"  queued: {one_line(text, 200)}" for text in queued[:_QUEUED_SHOWN]]
        if len(queued) > _QUEUED_SHOWN:
            lines.append(f"  and {len(queued) - _QUEUED_SHOWN} more")
        self._activity.styles.height = 1 + len(lines)
        text = Text("\n").join([doing, *(Text(line, "dim") for line in lines)])
        self._activity.update(text, layout=False)

    def _show_standing(self) -> None:
        """A long model name gives way to the rest, and as many keys are told as have room."""
        status, width = self._status, self.size.width - 2
        figures = "".join(f" · {figure}" for figure in (status.context, status.cost) if figure)
        mode = f"{status.mode} · "
        text = mode + one_line(status.model, max(8, width - len(mode + figures))) + figures
        room, keys = width - len(text), list(_KEYS)
        while keys and len(" · ".join(keys)) + 2 > room:
            keys.pop()
        text += " · ".join(keys).rjust(room)
        self._standing.update(Text(text, "dim"), layout=False)


async def run_tui(chat: Chat) -> None:
    """Whatever ends the chat or the screen, the terminal is restored before it is reported."""
    app = Tui(chat)
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, chat.cancel)
    await app.run_async()
    if app.conversation:
        chat.quit()
        await app.conversation
    if app.return_code:
        raise SystemExit(app.return_code)
