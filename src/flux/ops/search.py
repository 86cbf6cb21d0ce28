"""`search` over Markdown datasources.

Every call reads the files again, under the rules on reading, so it sees edits and finds nothing
that its caller may not read. Only the index of what it read is kept.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from flux.envelope.gate import resolve
from flux.envelope.operation import Call, Operation, ValueWithNote, optional, parameters, typed
from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue, LimitReached, RunError
from flux.journal.records import Subject
from flux.ops.files.read import GROUP, text_of
from flux.values import Json, Object, count

MAX_FILES = 2000
MAX_CHARACTERS = 8_000_000

_DEFAULT_LIMIT = 5
_MOST_NAMED = 10
_SUFFIXES = (".md", ".markdown")


def search_operation(
    datasources: Mapping[str, str], warn: Callable[[str], None] | None = None
) -> Operation:
    """The `search` operation over these datasources, each the path of a folder or a file.

    `warn` is called with what a search leaves out, which a flow would not otherwise see.
    """
    return Operation(
        name="search",
        description=(
            f"Search the documents in {', '.join(datasources)}. "
            "Gives the best sections first, as {source, path, title, text, score}."
        ),
        schema=parameters(
            query=typed("string", "Plain words.", maxLength=40_000),
            source=optional("string", "Search only this one.", enum=list(datasources)),
            limit=optional(
                "integer", f"The most sections; {_DEFAULT_LIMIT} by default.", minimum=1, maximum=50
            ),
        ),
        returns="array",
        group=GROUP,
        effects=frozenset({"read"}),
        subjects=lambda arguments: [
            Subject("read", path) for path in _chosen(datasources, arguments).values()
        ],
        perform=partial(_search, datasources, warn),
    )


def within_reach(datasources: Mapping[str, str], site: CallSite) -> dict[str, str]:
    names = datasources if site.profile.datasources is None else site.profile.datasources
    return {name: path for name, path in datasources.items() if name in names}


def _chosen(datasources: Mapping[str, str], arguments: Object) -> dict[str, str]:
    wanted = arguments.get("source")
    return {name: path for name, path in datasources.items() if wanted in (None, name)}


async def _search(
    datasources: Mapping[str, str], warn: Callable[[str], None] | None, call: Call
) -> Json | ValueWithNote:
    from flux.ops.search_index import Document, best_sections

    documents: list[Document] = []
    notes: list[str] = []
    if not (chosen := _chosen(within_reach(datasources, call.site), call.arguments)):
        raise InvalidValue("search has no such datasource here")
    for name, path in chosen.items():
        try:
            texts = await _texts(call, path, notes)
        except RunError as error:
            error.args = (f"datasource {name}: {error}",)
            raise
        documents += (Document(name, *file) for file in texts.items())
    if notes and warn:
        warn(f"search {'; '.join(notes)}")
    query, limit = call.arguments["query"], call.arguments.get("limit", _DEFAULT_LIMIT)
    found = await asyncio.to_thread(best_sections, tuple(documents), query, limit)
    return ValueWithNote(found, "; ".join(notes)) if notes else found


async def _texts(call: Call, source: str, notes: list[str]) -> dict[str, str]:
    """A datasource's files by path. What is left out is added to `notes`."""
    run, top = call.run, call.paths[source]
    listed = await run.system.glob(top, None)
    paths = [path for path in listed if path == top or path.lower().endswith(_SUFFIXES)]
    if len(paths) > MAX_FILES:
        raise LimitReached(f"it has {len(paths):,} Markdown files, and the limit is {MAX_FILES:,}")
    subjects, _ = await resolve(run.system, call.operation, [Subject("read", source)])
    allowed = run.gate.readable(replace(call, subjects=subjects), paths)
    if denied := len(paths) - len(allowed):
        notes.append(f"left out {count(denied, 'file')} that policy does not allow it to read")
    texts, size, problems = {}, 0, []
    for path in allowed:
        try:
            text = await text_of(replace(call, paths={path: path}), path)
        except RunError as error:
            if path == top:
                raise
            problems.append(str(error))
            continue
        if (size := size + len(text)) > MAX_CHARACTERS:
            raise LimitReached(f"its files have more than {MAX_CHARACTERS:,} characters, the limit")
        # Before it is split or indexed, so that no part of a secret is shown or can be guessed at.
        texts[path] = run.secrets.redact(text)
    if problems:
        named = "; ".join(problems[:_MOST_NAMED])
        notes.append(f"left out {count(len(problems), 'file')} that it cannot read: {named}")
    return texts
