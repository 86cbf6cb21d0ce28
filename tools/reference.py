"""Writes the tables of docs/operations.md from the registries, so that they cannot drift.

Only the text between a pair of markers is touched. `make docs` runs this.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from flux.built_in import WITH_SHELL
from flux.envelope.operation import Operation
from flux.lang.functions import FUNCTIONS, Function

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"


def refreshed(page: str) -> str:
    for name, tables in (("operations", _operations()), ("functions", _functions())):
        begin, end = f"<!-- begin {name}: written by `make docs` -->", f"<!-- end {name} -->"
        before, _, rest = page.partition(begin)
        _, closed, after = rest.partition(end)
        if not closed:
            raise SystemExit(f"{PAGE} needs the line {begin}, and after it {end}")
        page = f"{before}{begin}\n\n{tables}\n\n{end}{after}"
    return page


def _operations() -> str:
    families: defaultdict[str, list[Sequence[str]]] = defaultdict(list)
    for operation in WITH_SHELL.values():
        effects = ", ".join(sorted(operation.effects)) or "none of its own"
        risk: str = operation.risk
        if operation.idempotency != "idempotent":
            risk += f", {operation.idempotency}"
        row = (f"`{operation.usage}`", operation.description, effects, risk)
        families[_family(operation)].append(row)
    header = ("Operation", "Does", "Effects", "Risk")
    return "\n\n".join(_section(title, header, rows) for title, rows in families.items())


def _family(operation: Operation) -> str:
    if operation.group:
        return f"Capability `{operation.group}`"
    if operation.internal:
        return "Stages of the agent loop"
    return "Model-backed" if "model" in operation.effects else "For flows only"


def _functions() -> str:
    families: defaultdict[str, list[Sequence[str]]] = defaultdict(list)
    for function in FUNCTIONS.values():
        family = function.body.__module__.rpartition(".")[2].capitalize()
        families[family].append((f"`{_usage(function)}`", function.description))
    header = ("Function", "Gives")
    return "\n\n".join(_section(title, header, rows) for title, rows in families.items())


def _usage(function: Function) -> str:
    signature = function.signature
    names = ", ".join(slot.name if slot.required else f"[{slot.name}]" for slot in signature.slots)
    return f"{signature.name}({names}{'…' if signature.open else ''})"


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        [f"### {title}", "", _row(header), "|---" * len(header) + "|", *map(_row, rows)]
    )


def _row(cells: Sequence[str]) -> str:
    escaped = (re.sub(r"\s+", " ", cell).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
