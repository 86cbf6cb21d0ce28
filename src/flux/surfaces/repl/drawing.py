"""Entries as lines of text with colour. The only control sequences in them are made here."""

import os
from collections.abc import Iterable
from typing import assert_never

from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.style import Style
from rich.table import Table as Grid
from rich.text import Text
from rich.theme import Theme

from flux.present.terminal import DIFF_COLOURS, escape_control
from flux.services.chat.markdown import PARSER, Prose
from flux.services.chat.view import Diff, Entry, Notice, Proposal, Reply, Said, Step, Table
from flux.values import count

_FOLDED_LINES = 4
_NARROWEST = 12
_NARROWEST_COLUMN = 9
_NOTICE_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_MARKS = {"running": ("•", "yellow"), "done": ("✓", "green"), "failed": ("✗", "red")}
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class _Table:
    """A table that gives each cell a line where its columns do not fit."""

    def __init__(self, table: Table) -> None:
        self._header, self._rows = table.header, table.rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if options.max_width < _NARROWEST_COLUMN * len(self._header):
            for row in self._rows:
                for title, cell in zip(self._header, row, strict=True):
                    yield Text.assemble((f"{title} ", "dim"), cell)
                yield Text()
            return
        grid = Grid(box=None, header_style="dim", pad_edge=False)
        for title in self._header:
            grid.add_column(title, overflow="fold")
        for row in self._rows:
            grid.add_row(*map(Text, row))
        yield grid


def lines_of(drawn: RenderableType, width: int) -> list[str]:
    """No line is padded, so that a terminal which is narrowed has no blanks to wrap."""
    console = Console(width=max(width, _NARROWEST), height=25, theme=_THEME)
    colours = None if os.environ.get("NO_COLOR") else ColorSystem.STANDARD
    lines = []
    for segments in console.render_lines(drawn, pad=False):
        while segments and not segments[-1].text.strip():
            segments.pop()
        texts = [escape_control(segment.text) for segment in segments]  # Markdown decodes entities.
        texts[-1:] = map(str.rstrip, texts[-1:])
        styles = (segment.style or Style.null() for segment in segments)
        painted = (s.render(t, color_system=colours) for s, t in zip(styles, texts, strict=True))
        lines.append("".join(painted))
    return lines


def settled_length(markdown: str) -> int:
    """How much of it is whole blocks, which nothing that follows can change."""
    lines = markdown.split("\n")[:-1]
    tokens = PARSER.parse("\n".join(lines))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    return sum(len(line) + 1 for line in lines[: max(starts, default=0)])


def entry(shown: Entry) -> RenderableType:
    match shown:
        case Said():
            return _marked(Text(">", "bold cyan"), Text(shown.text, "bold"))
        case Reply(agent=str(agent)):
            return _marked(Text(" "), _cut(Text(f"{agent}: {' '.join(shown.text.split())}", "dim")))
        case Reply():
            return Padding(Prose(shown.text), (0, 0, 0, 2))
        case Step():
            return Group(_heading(shown), *_folded(shown))
        case Notice():
            return _marked(Text(" "), Text(shown.text, _NOTICE_STYLES[shown.level]))
        case Table():
            return Padding(_Table(shown), (0, 0, 0, 2))
        case Diff():
            return _marked(Text(" "), _diff(shown.text))
        case _:
            assert_never(shown)


def unfolded(step: Step) -> RenderableType:
    output = _diff(step.output) if step.output.startswith("--- ") else Text(step.output)
    return Group(_heading(step), Padding(output, (0, 0, 0, 4)))


def proposal(asked: Proposal) -> RenderableType:
    whose = f" of {asked.agent}" if asked.agent else ""
    heading = f"Approval is needed for {count(len(asked.actions), 'action')}{whose}"
    parts = [_marked(Text("?", "bold yellow"), Text(heading, "bold"))]
    for number, action in enumerate(asked.actions, 1):
        title = Text.assemble((action.title, "bold"), (f"  {action.note}", "dim"))
        body = [_diff(action.diff)] if action.diff else [Text(action.detail)] * bool(action.detail)
        caution = [Text(action.caution, "yellow")] * bool(action.caution)
        parts.append(_marked(Text(f"  {number}."), Group(title, *caution, *body)))
    if asked.always:
        parts.append(_marked(Text(" "), Text(f"Always saves {asked.always}.", "dim")))
    return Group(*parts)


def question(text: str, options: Iterable[str]) -> RenderableType:
    choices = (_marked(Text(f"  {n}.", "cyan"), Text(each)) for n, each in enumerate(options, 1))
    return Group(_marked(Text("?", "bold yellow"), Text(text, "bold")), *choices)


def _heading(step: Step) -> RenderableType:
    words = Text.assemble(
        (f"{step.agent}: " if step.agent else "", "magenta"),
        (step.op, "bold"),
        f" {step.subject}".rstrip(),
        (f"  {step.result}", "red" if step.state == "failed" else "dim"),
    )
    return _marked(Text(*_MARKS[step.state]), words)


def _folded(step: Step) -> list[RenderableType]:
    """A command and a failure show their last lines. Any other output is left out."""
    if not step.output or not (step.state != "done" or step.result.startswith("exit ")):
        return []
    lines = step.output.split("\n")
    if (hidden := len(lines) - _FOLDED_LINES) > 1:
        lines[:hidden] = [f"… {hidden:,} more lines (Ctrl-O)"]
    return [_marked(Text("  └", "dim"), _cut(Text("\n".join(lines), "dim")))]


def _diff(text: str) -> Text:
    lines = text.removesuffix("\n").split("\n")
    return Text("\n").join(Text(line, DIFF_COLOURS.get(line[:1], "")) for line in lines)


def _cut(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _marked(mark: Text, body: RenderableType) -> RenderableType:
    """The body hangs beside its mark. Long words are folded, since none may be lost."""
    grid = Grid.grid(padding=(0, 1, 0, 0), expand=True)
    grid.add_column(width=len(mark), no_wrap=True)
    grid.add_column(overflow="fold", ratio=1)
    grid.add_row(mark, body)
    return grid
