"""Turns an entry into lines of a given width. Text is never read as markup, and none is lost."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias, assert_never

from msgspec import Struct
from rich.cells import chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from flux.present.terminal import DIFF_COLOURS, one_line
from flux.services.chat.view import Diff, Entry, Notice, Proposal, Reply, Said, Step, Table
from flux.values import count


class Asked(Struct, frozen=True):
    text: str


Shown: TypeAlias = Entry | Proposal | Asked

MORE_BELOW = Strip([Segment("  ↓ more below · PgDn ", Style.parse("yellow"))])

_CONSOLE = Console(theme=Theme({"markdown.code": "cyan", "markdown.link_url": "dim"}))
_MARKS = {"running": ("◌", "cyan"), "done": ("✓", "green"), "failed": ("✗", "red")}
_LEVELS = {"info": "dim", "warning": "yellow", "error": "red"}
_BLOCK_START = re.compile(r"(?<=\n\n)(?=\S)")
_SAID_LINES, _TAIL_LINES = 12, 4
_LONGEST_STYLED = 50_000


def draw(entry: Shown, width: int, is_unfolded: bool) -> list[Strip]:
    """Each entry has a margin of two cells, for the mark that says what it is."""
    width = max(width - 2, 6)
    match entry:
        case Said():
            return _marked("❯", "bold cyan", _said(entry, width, is_unfolded))  # noqa: RUF001
        case Reply():
            return _marked("•", "", _reply(entry, width))
        case Step():
            return _marked(*_MARKS[entry.state], _step(entry, width, is_unfolded))
        case Notice():
            return _marked(" ", "", _words(entry.text, _LEVELS[entry.level], width))
        case Table():
            return _marked(" ", "", _table(entry, width))
        case Diff():
            return _marked(" ", "", _diff(entry.text, width))
        case Proposal():
            return _marked("?", "bold yellow", _proposal(entry, width))
        case Asked():
            return _marked("?", "bold yellow", _words(entry.text, "bold", width))
        case _:
            assert_never(entry)


def _said(said: Said, width: int, is_unfolded: bool) -> list[Strip]:
    text = said.text
    if is_unfolded:
        return _words(text, "bold", width)
    start = text[: width * _SAID_LINES]
    lines = _words(start, "bold", width)
    if start == text and len(lines) <= _SAID_LINES:
        return lines
    size = f"… {said.length or len(text):,} characters in all ▸"
    return lines[:_SAID_LINES] + _exact(size, "dim", width)


def _reply(reply: Reply, width: int) -> list[Strip]:
    if not reply.text.strip():
        return []
    lines = _exact(reply.agent, "magenta", width) if reply.agent else []
    if len(reply.text) > _LONGEST_STYLED:
        return lines + _exact(reply.text, "", width)
    # While a reply grows, only its last block is new to the cache.
    for index, block in enumerate([reply.text] if reply.is_done else _blocks(reply.text)):
        lines += [Strip.blank(0)] * bool(index) + _markdown(block, width)
    return lines


def _blocks(markdown: str) -> Iterator[str]:
    block = ""
    for part in _BLOCK_START.split(markdown):
        block += part
        if block.count("```") % 2 == 0:
            yield block
            block = ""
    if block:
        yield block


@lru_cache(maxsize=256)
def _markdown(text: str, width: int) -> list[Strip]:
    from flux.services.chat.markdown import Prose

    lines = _rendered(Prose(text), width)
    return lines[1:] if lines and not lines[0].text.strip() else lines


def _step(step: Step, width: int, is_unfolded: bool) -> list[Strip]:
    output = step.output.strip("\n")
    title = Text.assemble((f"{step.agent} " if step.agent else "", "magenta"), (step.op, "bold"))
    subject = Text(f" {one_line(step.subject)}".rstrip())
    ending = Text(f" · {one_line(step.result)}" if step.result else "", "dim")
    if output:
        ending.append(" ▾" if is_unfolded else " ▸")
    if not is_unfolded:
        subject.truncate(max(width - title.cell_len - ending.cell_len, 30), overflow="ellipsis")
    lines = _rendered(Text.assemble(title, subject, ending), width)
    if output and is_unfolded:
        is_diff = output.startswith("--- ")
        whole = _diff(output, width - 2) if is_diff else _exact(output, "", width - 2)
        lines += _marked("│", "dim", whole, every_line=True)
    elif step.state != "done" or step.result.startswith("exit "):
        tail = _exact(output[-width * _TAIL_LINES :], "dim", width - 2)[-_TAIL_LINES:]
        lines += _marked("│", "dim", tail, every_line=True)
    return lines


def _table(table: Table, width: int) -> list[Strip]:
    from rich import table as tables

    columns = (tables.Column(Text(name), overflow="fold") for name in table.header)
    grid = tables.Table(*columns, box=None, pad_edge=False, show_header=any(table.header))
    for row in table.rows:
        grid.add_row(*map(Text, row))
    return _rendered(grid, width)


def _proposal(proposal: Proposal, width: int) -> list[Strip]:
    asker = f" from {proposal.agent}" if proposal.agent else ""
    heading = f"Approve {count(len(proposal.actions), 'action')}{asker}?"
    lines = _words(heading, "bold yellow", width)
    for action in proposal.actions:
        title = Text.assemble((action.title, "bold"), (f"  {action.note}", "dim"))
        lines += [Strip.blank(0)] * (len(lines) > 1) + _rendered(title, width)
        lines += _words(action.caution, "yellow", width) if action.caution else []
        lines += _diff(action.diff, width) + _exact(action.detail, "", width)
    if proposal.always:
        lines += _words(f"Always: {proposal.always}", "dim", width)
    return lines


def _diff(text: str, width: int) -> list[Strip]:
    return [
        strip
        for line in text.splitlines()
        for strip in _exact(line or " ", DIFF_COLOURS.get(line[:1], ""), width)
    ]


def _words(text: str, style: str, width: int) -> list[Strip]:
    if len(text) > _LONGEST_STYLED:
        return _exact(text, style, width)
    return _rendered(Text.assemble((text, style)), width)


def _exact(text: str, style: str, width: int) -> list[Strip]:
    """Lines broken at the edge and not at words, which keeps every space and is far quicker."""
    parsed = Style.parse(style)
    return [
        Strip([Segment(piece, parsed)])
        for line in text.splitlines()
        for piece in chop_cells(line.expandtabs(4), width) or [""]
    ]


def _rendered(content: RenderableType, width: int) -> list[Strip]:
    options = _CONSOLE.options.update_width(width)
    return [Strip(line) for line in _CONSOLE.render_lines(content, options, pad=False)]


def _marked(mark: str, style: str, lines: list[Strip], every_line: bool = False) -> list[Strip]:
    first = Segment(f"{mark} ", Style.parse(style))
    rest = first if every_line else Segment("  ")
    return [Strip([rest if index else first, *line]) for index, line in enumerate(lines)]
