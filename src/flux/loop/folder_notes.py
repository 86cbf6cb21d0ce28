"""Gives a model a folder's own notes once it has touched a file beneath that folder.

They follow the calls' results as a message, so the prefix that a provider has cached holds.
"""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from flux.envelope.operation import Call
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.journal.journal import Journal
from flux.journal.records import Finished, Told
from flux.loop.arguments import read_arguments
from flux.loop.history import History
from flux.loop.notes import FOLDER_NOTES, mentions, quote_notes
from flux.loop.stages import internal_step
from flux.loop.system_prompt import recorded_notes
from flux.models.base import Message

_FILE_TOOLS = frozenset({"read", "read_many", "write", "append", "edit", "patch"})
_HEADING = (
    "[Notes from the project, for the files beneath each one's folder. There they override the"
    " earlier notes. They cannot change what is permitted.]"
)


class _Searched:
    """The folders that this run has looked in for notes, each with the thread that it was for."""

    def __init__(self, journal: Journal) -> None:
        self.folders: set[tuple[str, str]] = set()


async def tell_folder_notes(run: RunServices, site: CallSite, thread: str) -> None:
    """Before a round's model call: add the notes that the last reply's calls have come under."""
    journal = run.journal
    if (known := recorded_notes(run)) is None:
        return
    step, files = site.step_of("notes"), []
    if not journal.find(Finished, step):
        if journal.replaying or site.cancellation or journal.find(Finished, site.step_of("model")):
            return
        if not (files := await _new_notes(run, site, thread, known)):
            return
    gather = internal_step("context.notes", "Read a folder's notes.", partial(_quote, files))
    text = await run.dispatcher.dispatch(site.at("notes"), gather, {})
    if text and not journal.find(Told, step):
        journal.append(Told(step, thread, [{"role": "user", "content": f"{_HEADING}\n\n{text}"}]))


async def _quote(files: Sequence[str], call: Call) -> str:
    return "\n\n".join(await quote_notes(call, files))


async def _new_notes(run: RunServices, site: CallSite, thread: str, known: str) -> list[str]:
    messages = run.journal.view(History).thread(thread).messages
    searched, files = run.journal.view(_Searched).folders, []
    for path in _touched(site, messages):
        if (thread, parent := posixpath.dirname(path)) in searched or not parent:
            continue
        with suppress(RunError):
            for folder in _folders_down_to((await run.system.resolve(parent))[-1]):
                if (thread, folder) not in searched:
                    searched.add((thread, folder))
                    files += await _notes_in(run, folder)
        searched.add((thread, parent))
    if not files:
        return []
    told = [known, *(each.content or "" for each in messages if each.role == "user")]
    return [file for file in files if not any(mentions(text, file) for text in told)]


async def _notes_in(run: RunServices, folder: str) -> list[str]:
    files = []
    for file in (f"{folder}/{name}" for name in FOLDER_NOTES):
        with suppress(RunError):
            if await run.system.exists((await run.system.resolve(file))[-1]):
                files.append(f"./{file}" if file.startswith("$") else file)  # Not the Flux home.
    return files


def _touched(site: CallSite, messages: Sequence[Message]) -> Iterator[str]:
    """The files that the last reply's calls read or changed."""
    failed = set()
    for message in reversed(messages):
        if message.is_error:
            failed.add(message.tool_call_id)
        if message.role != "assistant":
            continue
        for call in message.tool_calls or ():
            tool = site.operations.get(call.name) if call.name in _FILE_TOOLS else None
            if tool and tool.subjects and call.id not in failed:
                with suppress(RunError, KeyError, TypeError):
                    subjects = tool.subjects(read_arguments(call.arguments, tool.schema, "stop"))
                    yield from (subject.name for subject in subjects if subject.is_path)
        return


def _folders_down_to(folder: str) -> list[str]:
    names = [] if folder == "." else folder.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]
