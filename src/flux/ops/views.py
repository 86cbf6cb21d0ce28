"""Views: results as a model sees them. A truncation says what is missing and how to get it."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from flux.values import Json, Object, count, hash_bytes, lines, to_text

_LINE_ENDS = "\r\n"
MOST_CHARACTERS = 50_000
_MOST_LINES = 2000
_LONGEST_LINE = 2000
_MOST_PATHS = 500
_MOST_FOLDERS = 40
_MOST_MATCHES = 200
_LONGEST_MATCH = 300


def numbered(text: str, arguments: Object) -> str:
    offset, every = arguments.get("offset") or 0, lines(text)
    if not every:
        return "[no lines at that offset]" if offset else "[the file is empty]"
    shown = _fitting(
        f"{number}\t{_shortened(line.rstrip(_LINE_ENDS), _LONGEST_LINE)}"
        for number, line in enumerate(every[:_MOST_LINES], offset + 1)
    )
    if rest := len(every) - len(shown):
        shown.append(f"[{count(rest, 'more line')}; read on with offset {offset + len(shown)}]")
    return "\n".join(shown)


def truncated(advice: str, value: Json, arguments: Object) -> str:
    """The start of any value as text. `advice` says how to get the rest."""
    text = to_text(value)
    if len(text) <= MOST_CHARACTERS:
        return text
    rest = count(len(text) - MOST_CHARACTERS, "more character")
    return f"{text[:MOST_CHARACTERS]}\n[{rest}; {advice}]"


@lru_cache(maxsize=64)
def result_id(text: str) -> str:
    """The id by which `read_result` finds a text in the journal."""
    return hash_bytes(text.encode())[:10]


def how_to_read(text: str, offset: int) -> str:
    return f'read_result(id: "{result_id(text)}", offset: {offset}) gives them'


def listing(paths: list[str], arguments: Object) -> str:
    shown = [count(len(paths), "file"), *paths[:_MOST_PATHS]]
    if len(paths) > _MOST_PATHS:
        folders = Counter(path.partition("/")[0] if "/" in path else "." for path in paths)
        largest = ", ".join(f"{name}/ {n}" for name, n in folders.most_common(_MOST_FOLDERS))
        shown.append(f"[{len(paths) - _MOST_PATHS} more; narrow the pattern or the path]")
        shown.append(f"[by folder: {largest}]")
    return "\n".join(shown)


def matches(found: list[Json], arguments: Object) -> str:
    if arguments.get("files_only") and found:
        return listing(found, arguments)
    rows: dict[tuple[str, int], str] = {}
    for match in found[:_MOST_MATCHES]:
        path, before = match["path"], match.get("before", [])
        around = [*before, match["text"], *match.get("after", [])]
        for line, text in enumerate(around, match["line"] - len(before)):
            rows.setdefault((path, line), f"{path}-{line}-{_shortened(text, _LONGEST_MATCH)}")
        text = _shortened(match["text"], _LONGEST_MATCH)
        rows[path, match["line"]] = f"{path}:{match['line']}:{text}"
    shown = _fitting(rows.values())
    places = set(list(rows)[: len(shown)])
    if rest := sum((match["path"], match["line"]) not in places for match in found):
        shown.append(f"[{count(rest, 'more line')}; narrow the pattern, the path or the glob]")
    return "\n".join(shown) or "no matches"


def _shortened(line: str, limit: int) -> str:
    if len(line) <= limit:
        return line
    return f"{line[:limit]} [{count(len(line) - limit, 'more character')} on this line]"


def _fitting(candidates: Iterable[str]) -> list[str]:
    shown, size = [], 0
    for line in candidates:
        if (size := size + len(line)) > MOST_CHARACTERS:
            break
        shown.append(line)
    return shown
