"""Suggests the nearest paths to a model that named one which does not exist."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, dirname

from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.journal.records import Subject
from flux.system.base import missing_message

_SUGGESTIONS = 3
_NAMES = 5
_MIN_SIMILARITY = 0.7


async def with_nearest_paths(call: Call, problem: str) -> str:
    """The problem, with suggestions if it is a missing path. They show no more than `glob` may."""
    run, glob = call.run, call.site.operations.get("glob")
    missing = next((path for path in call.paths.values() if missing_message(path) == problem), None)
    if not (missing and call.site.use and glob and run.gate.may_offer(call.site, glob)):
        return problem
    try:
        files = await run.system.glob(".", None)
    except RunError:
        return problem

    def is_listed(file: str) -> bool:
        return run.gate.decide(glob, [Subject("read", file)]).decision == "allow"

    found: list[str] = []
    for path, evidence in await asyncio.to_thread(_nearest, missing, files):
        # An earlier action of the batch may be about to remove the path itself.
        if len(found) < _SUGGESTIONS and path != missing and any(map(is_listed, evidence)):
            found.append(f"'{path}'")
    return f"{problem}; did you mean {' or '.join(found)}?" if found else problem


def _nearest(missing: str, files: Iterable[str]) -> list[tuple[str, list[str]]]:
    """The files and folders with a similar name, best first, each with the files that show it."""
    from difflib import SequenceMatcher, get_close_matches

    by_name: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        path = file
        while path:
            by_name[basename(path).casefold()][path].append(file)
            path = dirname(path)
    names = get_close_matches(basename(missing).casefold(), by_name, _NAMES, _MIN_SIMILARITY)

    def similarity(path: str) -> float:
        pairs = (missing, path), (basename(missing), basename(path))
        return sum(SequenceMatcher(None, a.casefold(), b.casefold()).ratio() for a, b in pairs)

    candidates = [each for name in names for each in by_name[name].items()]
    return sorted(candidates, key=lambda candidate: -similarity(candidate[0]))
