"""The REPL's output: finished lines, and live ones beneath them. Nothing is printed twice."""

from collections import deque

from msgspec.structs import replace
from rich.console import RenderableType

from flux.services.chat.view import Entry, Notice, Reply, Step
from flux.surfaces.repl import drawing

_MOST_FOLDED = 200
_LONGEST_LIVE = 4000


class Page:
    def __init__(self) -> None:
        self._due: list[tuple[RenderableType, bool]] = []
        """Each with whether a blank line goes before it."""
        self._live: dict[str, Reply | Step] = {}
        self._printed: dict[str, int] = {}
        self._folded: deque[Step] = deque(maxlen=_MOST_FOLDED)
        self._follows_step = False

    def show(self, entry: Entry) -> None:
        match entry:
            case Reply(is_done=False) | Step(state="running"):
                self._live[entry.key] = entry
                if isinstance(entry, Step) and entry.op == "task":
                    self._add_line(entry)
            case Reply():
                self._live.pop(entry.key, None)
                printed = self._printed.pop(entry.key, 0)
                if entry.agent and entry.text.strip():
                    self._add_line(entry)
                elif entry.text[printed:].strip():
                    self.add(drawing.entry(replace(entry, text=entry.text[printed:])))
                elif printed and not entry.text:
                    self.show(Notice("The reply above is void.", "warning"))
            case Step():
                self._live.pop(entry.key, None)
                self._add_line(entry)
                if entry.output:
                    self._folded.append(entry)
            case _:
                self.add(drawing.entry(entry))

    def add(self, drawn: RenderableType) -> None:
        self._due.append((drawn, True))
        self._follows_step = False

    def unfold(self) -> None:
        """Print the latest output that is still folded."""
        if self._folded:
            self.add(drawing.unfolded(self._folded.pop()))

    def take_due(self, width: int) -> list[str]:
        """The lines to print now, a reply's whole blocks among them."""
        for reply in self._live.values():
            if isinstance(reply, Reply) and not reply.agent:
                rest = self._unprinted(reply)
                if length := drawing.settled_length(rest):
                    self.add(drawing.entry(replace(reply, text=rest[:length])))
                    self._printed[reply.key] = self._printed.get(reply.key, 0) + length
        due, self._due = self._due, []
        return [
            line
            for drawn, is_apart in due
            for line in [""] * is_apart + _trimmed(drawing.lines_of(drawn, width))
        ]

    def live(self, width: int) -> list[str]:
        lines = []
        for entry in self._live.values():
            if isinstance(entry, Reply):
                entry = replace(entry, text=self._live_part(entry))
            lines += _trimmed(drawing.lines_of(drawing.entry(entry), width))
        is_apart = not self._follows_step or any(isinstance(e, Reply) for e in self._live.values())
        return [""] * (is_apart and bool(lines)) + lines

    def _live_part(self, reply: Reply) -> str:
        """Of a long block, only its first line and its end, which is all that fits."""
        text = self._unprinted(reply)
        if len(text) <= _LONGEST_LIVE:
            return text
        return text[:80].partition("\n")[0] + "\n" + text[-_LONGEST_LIVE:]

    def _unprinted(self, reply: Reply) -> str:
        return reply.text[self._printed.get(reply.key, 0) :]

    def _add_line(self, entry: Reply | Step) -> None:
        self._due.append((drawing.entry(entry), not self._follows_step))
        self._follows_step = True


def _trimmed(lines: list[str]) -> list[str]:
    text = "\n".join(lines).strip("\n")
    return text.split("\n") if text else []
