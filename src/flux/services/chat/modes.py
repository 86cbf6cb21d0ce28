"""A chat's permission mode: where it starts, how it changes, and the one-time offer of `auto`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from flux.envelope.modes import MODES, Mode, recorded_mode
from flux.exceptions import FluxError
from flux.host.host import Host
from flux.host.run import Run
from flux.journal.records import Record
from flux.present.modes import ABOUT_MODES, without_sandbox
from flux.services.chat.transcript import notice
from flux.services.chat.view import Notice
from flux.settings.saved_modes import SavedMode

_OFFER = (
    "Use auto mode in this workspace? Edits and sandboxed commands then run unasked, and /undo"
    " restores the files. New hosts, secret files, git changes and leaving the sandbox still ask."
)
_SECONDS_TO_PASS_AUTO = 0.7


class Modes:
    """The mode of a chat's turns, the one under way included."""

    def __init__(
        self, host: Host, home: Path, show: Callable[[Notice], None], changed: Callable[[], None]
    ) -> None:
        self._host, self._show, self._changed = host, show, changed
        self._saved = SavedMode(
            home, Path(host.workspace), host.remote.url if host.remote else None
        )
        self._chosen = host.options.mode
        """By a flag, a key or a command. It wins over the rest."""
        self._default = self._saved.read()
        self._widest: Mode = "auto"
        self._run: Run | None = None
        self._settling: asyncio.Task[None] | None = None

    @property
    def current(self) -> Mode:
        if self._chosen:
            return self._chosen
        configured = self._host.policy.mode  # A remote project's is known only once it is reached.
        default = configured if configured == "plan" else self._default or configured
        return min(default, self._widest, self._host.widest_mode, key=MODES.index)

    @property
    def label(self) -> str:
        return f"{self.current} mode" + ", --yes" * self._host.options.assume_yes

    def follow(self, run: Run) -> None:
        """Give this run the mode, now and when it changes."""
        self._run = run
        run.set_mode(self.current)

    def recall(self, records: Sequence[Record]) -> None:
        """Go on in no wider a mode than that run's, unless the person has chosen one."""
        self._widest = min(self.current, recorded_mode(records), key=MODES.index)

    async def choose(self, mode: Mode, *, save: bool = False) -> None:
        self._set(mode)
        self._apply()
        self._show(notice(f"The mode is {mode}: {ABOUT_MODES[mode]}."))
        if save:
            self._saved.write(mode)
            starts_in = self._saved.read()
            why = "" if starts_in == mode else ", since a config file says so"
            self._show(notice(f"Conversations in this workspace will start in {starts_in}{why}."))
        await self.warn()

    def cycle(self) -> None:
        """Go to the next mode. A running turn gets `auto` only if it is not just passed through."""
        self._set(MODES[(MODES.index(self.current) + 1) % len(MODES)])
        if self.current == "auto":
            self._settling = asyncio.create_task(self._settle())
        else:
            self._apply()

    async def warn(self) -> None:
        """Say why commands will not run unasked, if the mode promises that they do."""
        mode = self.current
        if mode != "ask" and (problem := await self._sandbox_problem()):
            self._show(notice(f"In {mode} mode, {without_sandbox(mode)}: {problem}.", "warning"))

    async def offer_auto(self, ask: Callable[[str], Awaitable[bool]]) -> None:
        """Offer it once for each workspace, where it would work and no mode was chosen."""
        host = self._host
        if self._chosen or host.options.assume_yes or self._saved.is_decided():
            return
        if host.remote:
            await host.prepare()
        if host.widest_mode != "auto":
            return
        if await self._sandbox_problem() or self._chosen or self.current != "ask":
            return
        self._saved.write(None)
        if await ask(_OFFER):
            await self.choose("auto", save=True)
        else:
            self._show(notice("Shift-Tab changes the mode, and `/mode auto always` saves it."))

    def _set(self, mode: Mode) -> None:
        if self._settling:
            self._settling.cancel()
        self._chosen = mode
        self._changed()

    def _apply(self) -> None:
        try:
            if self._run:
                self._run.set_mode(self.current)
        except FluxError as error:
            self._show(notice(f"This turn keeps its mode: {error}", "error"))

    async def _settle(self) -> None:
        await asyncio.sleep(_SECONDS_TO_PASS_AUTO)
        self._apply()
        await self.warn()

    async def _sandbox_problem(self) -> str | None:
        if self._host.settings.no_sandbox:
            return "--no-sandbox was given"
        try:
            return await self._host.system.sandbox_problem()
        except FluxError as error:
            return str(self._host.secrets.redact(str(error)))
