"""Operations that read the workspace. A value is whole; only a model's view of it is cut."""

import time
from collections.abc import Iterable
from posixpath import normpath

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.envelope.secret_files import is_secret_file
from flux.envelope.secret_values import register_content
from flux.exceptions import LimitReached, RunError
from flux.journal.records import Subject
from flux.ops import file_search, views
from flux.values import MAX_VALUE_BYTES, Json, Object

GROUP = "workspace.read"
PATH = typed("string", "Relative to the workspace.", minLength=1)
_FOLDER = optional("string", "Where to look; the whole workspace by default.", minLength=1)


def reads_path(arguments: Object) -> list[Subject]:
    return [Subject("read", arguments.get("path", "."))]


async def text_of(call: Call, path: str) -> str:
    run, real = call.run, call.paths[path]
    data = await run.system.read(real)
    if any(is_secret_file(run.gate.policy, name) for name in {normpath(path), real}):
        register_content(run.secrets, path, data)
    if b"\0" in data:
        raise RunError(f"{path} is a binary file ({len(data):,} bytes)")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise RunError(
            f"{path} is binary, or text that is not UTF-8 (at byte {error.start})"
        ) from None


async def _read(call: Call) -> str:
    text = await text_of(call, call.arguments["path"])
    offset, limit = call.arguments.get("offset", 0), call.arguments.get("limit")
    if not offset and limit is None:
        return text
    return "".join(call.run.secrets.redact_lines(text)[offset:][:limit])


async def _read_many(call: Call) -> str:
    sections, size = [], 0
    for path in call.arguments["paths"]:
        text = await text_of(call, path)
        sections.append(f"==> {path} <==\n{text}" + ("" if text.endswith("\n") else "\n"))
        if (size := size + len(text)) > MAX_VALUE_BYTES:
            raise LimitReached("these files come to more than 64 MiB, the limit for a value")
    return "\n".join(sections)


async def _file_stat(call: Call) -> Object:
    stat = await call.run.system.stat(call.path())
    return {
        "path": call.arguments["path"],
        "size_bytes": stat.size_bytes,
        "line_count": stat.line_count,
        "mtime_unix": stat.mtime_unix,
    }


async def _path_exists(call: Call) -> bool:
    return await call.run.system.exists(call.path())


async def _now(call: Call) -> Object:
    unix = int(time.time())
    return {"utc": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix)), "unix": unix}


async def _cwd(call: Call) -> str:
    return (await call.run.system.describe()).workspace


async def _sys_info(call: Call) -> Object:
    machine = await call.run.system.describe()
    return {name: getattr(machine, name) for name in ("os", "arch", "hostname", "cpus")}


def _reads_paths(arguments: Object) -> Iterable[Subject]:
    return [Subject("read", path) for path in arguments["paths"]]


def _reader(**fields: Json) -> Operation:
    return Operation(group=GROUP, opens_paths=True, effects=frozenset({"read"}), **fields)


OPERATIONS = (
    _reader(
        name="read",
        description="Read a text file, or some of its lines.",
        schema=parameters(
            path=PATH,
            offset=optional("integer", "How many lines to skip.", minimum=0),
            limit=optional("integer", "The most lines to give.", minimum=0),
        ),
        returns="string",
        subjects=reads_path,
        perform=_read,
        view=views.numbered,
    ),
    _reader(
        name="read_many",
        description="Read several text files, each under a heading.",
        schema=parameters(paths=typed("array", "The files.", items=PATH)),
        returns="string",
        subjects=_reads_paths,
        perform=_read_many,
        view=views.sections,
    ),
    _reader(
        name="glob",
        description="List the files that match a pattern, leaving out what git ignores.",
        schema=parameters(
            pattern=typed("string", "Such as src/**/*.py. Without a /, it matches at any depth."),
            path=_FOLDER,
        ),
        returns="array",
        subjects=reads_path,
        perform=file_search.glob,
        view=views.listing,
    ),
    _reader(
        name="grep",
        description="Find the lines that match a regular expression, as {path, line, text}.",
        schema=parameters(
            pattern=typed("string", "In RE2 syntax."),
            path=_FOLDER,
            glob=optional("string", "Search only the files that match this pattern."),
            literal=optional("boolean", "Take the pattern as plain text."),
            max_results=optional(
                "integer", "Stop after this many lines.", minimum=1, maximum=10**9
            ),
        ),
        returns="array",
        subjects=reads_path,
        perform=file_search.grep,
        view=views.matches,
    ),
    _reader(
        name="file_stat",
        description="A file's {path, size_bytes, line_count, mtime_unix}.",
        schema=parameters(path=PATH),
        returns="object",
        subjects=reads_path,
        perform=_file_stat,
    ),
    _reader(
        name="path_exists",
        description="Whether there is a file or a folder at a path.",
        schema=parameters(path=PATH),
        returns="boolean",
        subjects=reads_path,
        perform=_path_exists,
    ),
    _reader(
        name="now",
        description="The time, as {utc, unix}.",
        schema=parameters(),
        returns="object",
        perform=_now,
        polls=True,
    ),
    _reader(
        name="cwd",
        description="The workspace's absolute path.",
        schema=parameters(),
        returns="string",
        perform=_cwd,
    ),
    _reader(
        name="sys_info",
        description="The machine's {os, arch, hostname, cpus}.",
        schema=parameters(),
        returns="object",
        perform=_sys_info,
    ),
)
