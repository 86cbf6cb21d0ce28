"""The scrolling transcript. Only entries in sight are drawn, so its cost ignores its length.

A position is an entry and a line of that entry. A line number would need the height of all that
is above, and so a drawing of the whole conversation at each resize.
"""

from typing import NamedTuple

from textual import events
from textual.cache import LRUCache
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from flux.services.chat.view import Reply, Step
from flux.surfaces.tui.drawing import MORE_BELOW, Shown, draw

_WHEEL_LINES = 3


class _Position(NamedTuple):
    entry: int
    line: int = 0


class Transcript(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Shown] = []
        self._keyed: dict[str, int] = {}
        self._drawn: LRUCache[int, list[Strip]] = LRUCache(300)
        self._width = 0
        self._all_unfolded = False
        self._toggled: set[int] = set()
        self._top: _Position | None = None  # None follows the end.
        self._held: _Position | None = None
        self._in_sight: list[tuple[int, Strip]] = []

    def show(self, entry: Shown) -> None:
        index = len(self._entries)
        if isinstance(entry, Reply | Step):
            index = self._keyed.setdefault(entry.key, index)
        self._entries[index : index + 1] = [entry]
        self._drawn.discard(index)
        self.refresh()

    def hold(self, entry: Shown) -> None:
        """Show an entry from its first line, which nothing that follows pushes out of sight."""
        self._top, self._held = None, _Position(len(self._entries))
        self.show(entry)

    def follow(self) -> None:
        self._top = self._held = None
        self.refresh()

    def clear(self) -> None:
        self._entries, self._keyed, self._toggled, self._in_sight = [], {}, set(), []
        self._drawn.clear()
        self.follow()

    def fold_all(self) -> None:
        self._all_unfolded = not self._all_unfolded
        self._toggled.clear()
        self._drawn.clear()
        self.refresh()

    def move(self, lines: int) -> None:
        top = self._moved(self._first(), lines)
        self._top = top if top < self._last_page() or self._held else None
        self.refresh()

    def turn_page(self, direction: int) -> None:
        self.move(direction * max(1, self.size.height - 2))

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_LINES)

    def on_click(self, click: events.Click) -> None:
        if click.y < len(self._in_sight):
            index, _ = self._in_sight[click.y]
            top = min(self._first(), _Position(index))
            self._toggled ^= {index}
            self._drawn.discard(index)
            self._top = top if top < self._last_page() else None
            self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._width != self.size.width:
            self._width = self.size.width
            self._drawn.clear()
        (index, skip), height = self._first(), self.size.height
        rows: list[tuple[int, Strip]] = []
        while index < len(self._entries) and len(rows) <= height:
            rows += [(index, line) for line in self._lines(index)[skip : skip + height + 1]]
            index, skip = index + 1, 0
        if len(rows) > height > 1:
            rows[height - 1] = (rows[height - 1][0], MORE_BELOW)
        self._in_sight = rows[:height]
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._in_sight[y][1] if y < len(self._in_sight) else Strip.blank(0)
        return line.adjust_cell_length(self._width).apply_style(self.rich_style)

    def _lines(self, index: int) -> list[Strip]:
        if (lines := self._drawn.get(index)) is None:
            entry = self._entries[index]
            is_unfolded = self._all_unfolded != (index in self._toggled)
            lines = draw(entry, self._width, is_unfolded)
            among_steps = isinstance(entry, Step) and isinstance(self._entries[index - 1], Step)
            if lines and index and not among_steps:
                lines = [Strip.blank(0), *lines]
            self._drawn[index] = lines
        return lines

    def _first(self) -> _Position:
        end = self._last_page()
        return min(self._top or self._held or end, end)

    def _last_page(self) -> _Position:
        return self._moved(_Position(len(self._entries)), -self.size.height)

    def _moved(self, position: _Position, lines: int) -> _Position:
        index, line = position.entry, position.line + lines
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(index))
        while index < len(self._entries) and line >= (height := len(self._lines(index))):
            index, line = index + 1, line - height
        return _Position(index, max(line, 0))
