"""Operations that change files. Each is one `FileAction`, which gets a dry run first."""

from functools import partial

from flux.envelope.operation import Call, FileEffect, Operation, optional, parameters, typed
from flux.journal.records import Subject
from flux.ops.files.read import PATH
from flux.system.base import Append, Delete, Move, Patch, Replacement, Write
from flux.values import Object, count

GROUP = "workspace.write"

_CONTENT = typed("string", "The text.")
_REPLACEMENT = {
    "old_string": typed("string", "The exact text to find; it must occur once.", minLength=1),
    "new_string": typed("string", "What takes its place."),
    "replace_all": optional("boolean", "Replace every occurrence."),
}


def _writes(arguments: Object) -> list[Subject]:
    return [Subject("write", arguments["path"])]


def _edits(arguments: Object) -> list[Subject]:
    """An edit reads too: its errors quote the file."""
    return [Subject("read", arguments["path"]), *_writes(arguments)]


def _moves(arguments: Object) -> list[Subject]:
    """A move reads too: it could carry a file out from under a rule on reading it."""
    source, target = arguments["from"], arguments["to"]
    return [Subject("read", source), Subject("write", source), Subject("write", target)]


def _patch(call: Call, edits: list[Object]) -> Patch:
    replacements = (
        Replacement(edit["old_string"], edit["new_string"], edit.get("replace_all", False))
        for edit in edits
    )
    return Patch(call.path(), tuple(replacements))


def _content(arguments: Object) -> bytes:
    return str(arguments["content"]).encode()


def _size(arguments: Object) -> str:
    return count(len(_content(arguments)), "byte")


writer = partial(
    Operation,
    group=GROUP,
    returns="string",
    effects=frozenset({"write_file"}),
    risk="medium",
    idempotency="non_idempotent",
    subjects=_writes,
)
OPERATIONS = (
    writer(
        name="write",
        description="Create or replace a file, atomically, making its folders.",
        schema=parameters(path=PATH, content=_CONTENT),
        idempotency="idempotent",
        perform=FileEffect(
            lambda call: Write(call.path(), _content(call.arguments)),
            lambda given: f"wrote {_size(given)} to {given['path']}",
        ),
    ),
    writer(
        name="append",
        description="Add text to the end of a file, creating it if need be.",
        schema=parameters(path=PATH, content=_CONTENT),
        perform=FileEffect(
            lambda call: Append(call.path(), _content(call.arguments)),
            lambda given: f"appended {_size(given)} to {given['path']}",
        ),
    ),
    writer(
        name="edit",
        description="Replace one piece of text in a file, leaving every other byte as it is.",
        schema=parameters(path=PATH, **_REPLACEMENT),
        subjects=_edits,
        perform=FileEffect(
            lambda call: _patch(call, [call.arguments]), lambda given: f"edited {given['path']}"
        ),
    ),
    writer(
        name="patch",
        description="Make several replacements in one file, in order: all of them, or none.",
        schema=parameters(
            path=PATH,
            edits=typed("array", "The replacements.", items=parameters(**_REPLACEMENT), minItems=1),
        ),
        subjects=_edits,
        perform=FileEffect(
            lambda call: _patch(call, call.arguments["edits"]),
            lambda given: f"made {count(len(given['edits']), 'edit')} in {given['path']}",
        ),
    ),
    writer(
        name="delete",
        description="Delete a file.",
        schema=parameters(path=PATH),
        effects=frozenset({"write_file", "delete"}),
        risk="high",
        perform=FileEffect(
            lambda call: Delete(call.path()), lambda given: f"deleted {given['path']}", follow=False
        ),
    ),
    writer(
        name="move",
        description="Move or rename a file, to a path where there is none.",
        schema=parameters(**{"from": PATH, "to": PATH}),
        subjects=_moves,
        perform=FileEffect(
            lambda call: Move(call.path("from"), call.path("to")),
            lambda given: f"moved {given['from']} to {given['to']}",
            follow=False,
        ),
    ),
)
