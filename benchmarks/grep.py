"""The `grep` operation on 100 MB of Python source, beside ripgrep."""

import re
import sysconfig
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import MEGABYTE, Bench, Sample, expect, medians
from benchmarks.report import Row, Target, toward

CORPUS_BYTES = 100 * MEGABYTE
MOST_MATCHES = 10_000

FLOW = """\
flow search(pattern: String)
  return grep(pattern: pattern)
"""


class Line(NamedTuple):
    path: str
    number: int


def measure(bench: Bench) -> list[Row]:
    files = _copy_standard_library(bench.workspace)
    pattern, expected = _choose_pattern(bench.workspace, files)
    work = f"`grep` of 100 MB ({len(files):,} files, {len(expected):,} matches)"
    ours, theirs = _compare(bench, pattern, expected)
    row = partial(Row, unit="ms", peer="`rg -n`", theirs=theirs["wall_ms"])
    rows = [
        row(f"{work}, the step", ours=ours["step_ms"], target=toward(2)),
        row("The same, as a whole process", ours=ours["wall_ms"], target=Target(1000)),
    ]
    (bench.workspace / "rare.py").write_text("def find_the_needle(): ...\n")
    ours, theirs = _compare(bench, r"def find_the_\w+", [Line("rare.py", 1)])
    row = partial(row, theirs=theirs["wall_ms"], target=toward(2))
    return [*rows, row("The step, for a name that occurs once", ours=ours["step_ms"])]


def _compare(bench: Bench, pattern: str, expected: list[Line]) -> list[Sample]:
    searches = (partial(search, bench, pattern, expected) for search in (_flux, _ripgrep))
    return list(medians(*searches, rounds=5))


def _copy_standard_library(workspace: Path) -> list[str]:
    """Copy its sources as many times over as it takes to fill the corpus. Gives their paths."""
    library = Path(sysconfig.get_path("stdlib"))
    names = sorted(file.relative_to(library) for file in library.rglob("*.py"))
    sources = [name for name in names if name.parts[0] != "site-packages"]
    paths = ((source, f"copy-{copy}/{source}") for copy in count(1) for source in sources)
    files, size = [], 0
    while size < CORPUS_BYTES:
        source, path = next(paths)
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        size += (workspace / path).write_bytes((library / source).read_bytes())
        files.append(path)
    return files


def _choose_pattern(workspace: Path, files: list[str]) -> tuple[str, list[Line]]:
    """A pattern for classes with certain initials, and the lines that it must find.

    Standard libraries differ, so the initials are picked to come close to `MOST_MATCHES`.
    """
    definition = re.compile(rb" *class ([A-Z])")
    classes = {
        Line(path, number): found[1].decode()
        for path in files
        for number, text in enumerate((workspace / path).read_bytes().split(b"\n"), start=1)
        if (found := definition.match(text))
    }
    initials, room = "", MOST_MATCHES
    for initial, uses in Counter(classes.values()).most_common():
        if uses <= room:
            initials, room = initials + initial, room - uses
    lines = sorted(line for line, initial in classes.items() if initial in initials)
    return f"^ *class [{initials}]", lines


def _flux(bench: Bench, pattern: str, expected: list[Line]) -> Sample:
    run = bench.run_flow(FLOW, pattern=pattern)
    found = sorted(Line(match["path"], match["line"]) for match in run.result)
    expect("the lines that Flux found", found, expected)
    (step,) = run.steps
    return {"step_ms": step.ms, "wall_ms": run.process.wall_ms}


def _ripgrep(bench: Bench, pattern: str, expected: list[Line]) -> Sample:
    process = bench.run("rg", "-n", pattern, ".")
    places = re.findall(r"^\./(.+?):(\d+):", process.output, re.MULTILINE)
    found = sorted(Line(path, int(number)) for path, number in places)
    expect("the lines that ripgrep found", found, expected)
    return {"wall_ms": process.wall_ms}
