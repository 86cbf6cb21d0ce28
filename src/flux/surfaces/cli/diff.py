"""`flux diff`: whether two sessions differ in what they set out to do, or in what they met."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice

import click
import msgspec

from flux.journal.views.comparison import Difference, compare
from flux.present.terminal import DIFF_COLOURS, one_line, out, out_json
from flux.surfaces.cli.completion import session_ids
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import Json, count, excerpt, to_json

_LATER_SHOWN = 10
_DIFF_LINES = 20
_COMPARED_LINES = 1000
_WIDTH = 160
_CONTEXT = 2
_HEADLINES = {
    "prompt": "another prompt",
    "flow": "another flow",
    "source": "another source",
    "inputs": "other inputs",
    "operation": "another operation",
    "input": "another input",
    "question": "another question",
    "reply": "another reply from the model",
    "outcome": "the same call with another outcome",
    "answer": "another answer from a person",
    "approval": "another answer to the request for approval",
    "winner": "another end to the race or the timeout",
    "clock": "another time on the clock",
    "result": "another result",
}


@click.command()
@click.argument("a", shell_complete=session_ids)
@click.argument("b", shell_complete=session_ids)
@json_flag
@context_options
def diff(context: CliContext, a: str, b: str, as_json: bool) -> int:
    """Compare two sessions: a different plan, or a different world? Exits 1 if they differ."""
    sides = context.session(a), context.session(b)
    ours, theirs = ([context.store.records(i.session, i.run) for i in runs] for runs in sides)
    found = compare(ours, theirs)
    names = {"a": sides[0][0].session, "b": sides[1][0].session}
    if as_json:
        kind = found[0].kind if found else None
        out_json(names | {"same": not found, "kind": kind, "differences": found})
    elif found:
        _report(found, names)
    else:
        out("The same plan, and the same world.")
    return 1 if found else 0


def _report(found: list[Difference], names: dict[str, str]) -> None:
    first, *later = found
    out(f"A different {first.kind}, from {_headline(first, names)}", "bold")
    if not first.only:
        out(f"--- {names['a']}\n+++ {names['b']}", "dim")
        for line in _changes(first.a, first.b):
            out(line, DIFF_COLOURS.get(line[:1]))
    if later:
        out(f"\n{count(len(later), 'later difference')}, which may follow from it:")
    for difference in later[:_LATER_SHOWN]:
        out(f"  {difference.kind:<5}  {_headline(difference, names)}")
    if len(later) > _LATER_SHOWN:
        out(f"  … and {len(later) - _LATER_SHOWN} more, which --json lists")


def _headline(difference: Difference, names: dict[str, str]) -> str:
    where = f"run {difference.run}" + (f", step {difference.step}" if difference.step else "")
    if only := difference.only:
        about = excerpt(difference.a if only == "a" else difference.b)
        return one_line(f"{where}: only {names[only]} has this {difference.what} ({about})")
    return one_line(f"{where}: {_HEADLINES[difference.what]}")


def _changes(a: Json, b: Json) -> Iterator[str]:
    """The start of a unified diff. Only lines near the first change are compared, for speed."""
    are_texts = isinstance(a, str) and isinstance(b, str)
    old, new = (value.split("\n") if are_texts else list(_laid_out(value)) for value in (a, b))
    if old == new:  # They differ only in type, as 1 and "1" do.
        old, new = (msgspec.json.format(to_json(value)).split("\n") for value in (a, b))
    if old[-1] == new[-1] == "":  # Both end in a newline.
        old, new = old[:-1], new[:-1]
    same = _common(old, new)
    column = _common("".join(old[same : same + 1]), "".join(new[same : same + 1]))
    hidden = column - _WIDTH // 2 if column >= _WIDTH - 2 else 0
    start = max(0, same - _CONTEXT)
    near = slice(start, same + _COMPARED_LINES)
    hunks = islice(unified_diff(old[near], new[near], n=_CONTEXT, lineterm=""), 2, None)
    for line in islice(hunks, _DIFF_LINES):
        if line.startswith("@@"):
            yield f"@@ line {start + abs(int(line.split()[1].partition(',')[0]))} @@"
        else:
            text = f"…{line[1 + hidden :]}" if hidden and len(line) > hidden else line[1:]
            yield line[0] + one_line(text, _WIDTH)
    if next(hunks, None) is not None:
        yield "…"


def _common(a: list[str] | str, b: list[str] | str) -> int:
    """The length of the start that the two share."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y), min(len(a), len(b)))


def _laid_out(value: Json, path: str = "") -> Iterator[str]:
    """A line for each leaf, and for each line of a text, so that a diff finds the change."""
    label = f"{path}: " if path else ""
    if value and isinstance(value, dict):
        for key in sorted(value):
            yield from _laid_out(value[key], f"{path}.{key}" if path else key)
    elif value and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _laid_out(item, f"{path}[{index}]")
    elif isinstance(value, str):
        yield from (label + line for line in value.split("\n"))
    else:
        yield label + to_json(value)
