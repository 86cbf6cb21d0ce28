"""Terminal output. All that is printed goes through here, so no text becomes a control sequence."""

import os
import re
import stat
import sys
from contextlib import suppress
from typing import TextIO

from flux.values import to_json

# C0 and C1 controls but for tab and newline, and the marks that reorder or break text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
"""By a line's first character."""


def has_piped_input() -> bool:
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def open_browser(url: str) -> None:
    import webbrowser
    from threading import Thread

    # Some browsers do not return until they are closed.
    Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def spinner(seconds: float) -> str:
    return _SPINNER[int(seconds * 10) % len(_SPINNER)]


def escape_control(text: str) -> str:
    """The text with each control character spelt out. A CR that ends a line is just dropped."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    return text.replace("\n", "\\n").replace("\t", " ")


def write(stream: TextIO, text: str, colour: str | None = None, end: str = "\n") -> None:
    text = escape_control(text)
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    stream.write(text + end)
    stream.flush()


def out(text: str, colour: str | None = None) -> None:
    write(sys.stdout, text, colour)


def err(text: str, colour: str | None = None, end: str = "\n") -> None:
    """Progress that nobody reads any more is no reason to stop a run."""
    with suppress(OSError):
        write(sys.stderr, text, colour, end)


def out_result(text: str) -> None:
    """A pipe or a file gets the text exactly, with a last newline if it had none."""
    if sys.stdout.isatty():
        out(text.removesuffix("\n"))
    else:
        sys.stdout.write(text if text.endswith("\n") else f"{text}\n")


def escaped_json(value: object) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", to_json(value))


def out_json(value: object) -> None:
    out(escaped_json(value))


def out_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    rows = [tuple(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        out(line.rstrip(), "bold" if row is header else None)
