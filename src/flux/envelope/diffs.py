"""The diff of a file action, for the approver."""

from collections.abc import Sequence
from difflib import unified_diff
from typing import NamedTuple

from flux.secrets.registry import Secrets
from flux.system.base import Contents
from flux.values import lines

# difflib is quadratic at worst, so past this the changed part is shown as replaced whole.
_MOST_LINES_COMPARED = 5000
_MOST_LINES_COMPARED_QUICKLY = 300
_MOST_LINES_LISTED_QUICKLY = 50_000
_CONTEXT = 3


class _Sides(NamedTuple):
    """A file's redacted text before and after a change, under the header of its diff."""

    header: str
    before: str
    after: str


def diff(files: Sequence[Contents], secrets: Secrets) -> str:
    return _rename(files) or _render([_redacted(file, secrets) for file in files])


async def diff_off_loop(files: Sequence[Contents], secrets: Secrets) -> str:
    """As `diff`, but files that are slow to compare are compared in a helper process."""
    if renamed := _rename(files):
        return renamed
    sides = [_redacted(file, secrets) for file in files]
    if not any(map(_is_slow, sides)):
        return _render(sides)
    from flux.offload import offload

    return await offload(_render, sides)


def with_renames_paired(files: Sequence[Contents]) -> list[list[Contents]]:
    """The files in groups for `diff`: one that was removed goes with a new one that is the same."""
    gone = {file.before: file for file in files if file.before and file.after is None}
    sources = {
        file.path: gone.pop(file.after)
        for file in files
        if file.before is None and file.after and file.after in gone
    }
    moved = {source.path for source in sources.values()}
    return [
        [sources[file.path], file] if file.path in sources else [file]
        for file in files
        if file.path not in moved
    ]


def _rename(files: Sequence[Contents]) -> str | None:
    match files:
        case [Contents(source, moved, None), Contents(target, None, arrived)] if moved == arrived:
            return f"rename from {source}\nrename to {target}\n"
    return None


def _redacted(file: Contents, secrets: Secrets) -> _Sides:
    header = (
        f"--- {'/dev/null' if file.before is None else 'a/' + file.path}\n"
        f"+++ {'/dev/null' if file.after is None else 'b/' + file.path}\n"
    )
    if file.before and b"\0" in file.before:
        header += f"(was binary, {len(file.before):,} bytes)\n"
        file = Contents(file.path, b"", file.after)
    # Redacted first: a diff's line marks would hide a secret that spans lines.
    before, after = (
        secrets.redact((side or b"").decode(errors="replace")) for side in (file.before, file.after)
    )
    return _Sides(header, before, after)


def _is_slow(sides: _Sides) -> bool:
    if sides.before.count("\n") + sides.after.count("\n") > _MOST_LINES_LISTED_QUICKLY:
        return True
    before, after = lines(sides.before), lines(sides.after)
    unchanged = _common(before, after) + _common(before[::-1], after[::-1])
    return min(len(before), len(after)) - unchanged > _MOST_LINES_COMPARED_QUICKLY


def _render(files: Sequence[_Sides]) -> str:
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for header, before, after in files
        for line in (header, *_hunks(lines(before), lines(after)))
    )


def _hunks(before: list[str], after: list[str]) -> list[str]:
    if max(len(before), len(after)) <= _MOST_LINES_COMPARED:
        return list(unified_diff(before, after, n=_CONTEXT))[2:]
    head = _common(before, after)
    tail = _common(before[head:][::-1], after[head:][::-1])
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    marker = f"@@ -{head + 1},{len(old)} +{head + 1},{len(new)} @@\n"
    return [marker, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]


def _common(left: list[str], right: list[str]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))
