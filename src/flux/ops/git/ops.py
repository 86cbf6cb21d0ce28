"""The declarations of the git operations. Their implementations are imported on first use."""

from collections.abc import Sequence
from functools import partial

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.journal.records import Subject
from flux.ops.files.read import PATH
from flux.ops.process.ops import UNCONFINED
from flux.ops.process.outputs import shortened
from flux.values import Json, Object

_PATHS = typed("array", "Files or folders, not patterns.", items=PATH, minItems=1, maxItems=1000)
_REPO = typed("string", "Another folder to run in.", minLength=1)


async def _read(verb: str, call: Call) -> str:
    from flux.ops.git.read import diff, log, status

    return await {"status": status, "diff": diff, "log": log}[verb](call)


async def _write(verb: str, call: Call) -> str:
    from flux.ops.git.write import BY_VERB

    return await BY_VERB[verb](call)


async def _check(verb: str, call: Call, earlier: Sequence[Call]) -> None:
    from flux.ops.git.write import check

    await check(verb, call, earlier)


def _diffed(arguments: Object) -> list[Subject]:
    return [Subject("read", arguments.get("path") or arguments.get("repo", "."))]


def _operation(verb: str, description: str, schema: Object, **fields: Json) -> Operation:
    perform = partial(_read if fields["effects"] == {"read"} else _write, verb)
    schema = schema | {"properties": schema["properties"] | {"repo": _REPO}}
    named: Object = {"name": f"git_{verb}", "description": description, "schema": schema}
    if fields["effects"] != {"read"}:
        named["check"] = partial(_check, verb)
    return Operation(
        perform=perform, returns="string", group="git", runs_commands=True, **named, **fields
    )


_reader = partial(_operation, effects=frozenset({"read"}), view=lambda text, _: shortened(text))
_writer = partial(
    _operation,
    effects=frozenset({"process", "write_file"}),
    risk="medium",
    idempotency="non_idempotent",
)

OPERATIONS = (
    _reader("status", "The current branch and the changed files, in short form.", parameters()),
    _reader(
        "diff",
        "The changes that are not staged, or those that are, as a patch.",
        parameters(
            path=optional("string", "Only this file or folder.", minLength=1),
            staged=optional("boolean", "Show what the next commit will hold."),
        ),
        subjects=_diffed,
    ),
    _reader(
        "log",
        "The latest commits, one a line.",
        parameters(
            limit=optional("integer", "How many; 10 by default.", minimum=1, maximum=10_000)
        ),
    ),
    _writer(
        "stage",
        "Stage files, and their removal, for the next commit.",
        parameters(paths=_PATHS),
        idempotency="idempotent",
    ),
    _writer(
        "unstage",
        "Take files out of the next commit. The files themselves stay as they are.",
        parameters(paths=_PATHS),
        idempotency="idempotent",
    ),
    _writer(
        "commit",
        "Commit what is staged.",
        parameters(
            message=typed("string", "The subject line.", minLength=1),
            body=optional("string", "The rest of the message."),
            unconfined=UNCONFINED,
        ),
    ),
    _writer(
        "checkout",
        "Switch to a branch. Uncommitted work is never discarded.",
        parameters(
            branch=typed("string", "The branch's name.", minLength=1, maxLength=1000),
            create=optional("boolean", "Create it first, at the current commit."),
            unconfined=UNCONFINED,
        ),
    ),
    _writer(
        "branch",
        "Create a branch at the current commit, or delete one that is merged.",
        parameters(
            name=typed("string", "The branch's name.", minLength=1, maxLength=1000),
            delete=optional("boolean", "Delete it instead."),
        ),
    ),
    _writer(
        "push",
        "Push a branch to its namesake on a remote. It never forces.",
        parameters(
            branch=optional("string", "The current one by default.", minLength=1, maxLength=1000),
            remote=optional("string", "A configured remote's name.", minLength=1),
            unconfined=UNCONFINED,
        ),
        effects=frozenset({"process", "network", "send_external"}),
        risk="high",
    ),
)
