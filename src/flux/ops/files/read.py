"""Operations that read the workspace. Values are never truncated, only a model's view of them."""

import codecs
import re
import time
from functools import partial
from posixpath import basename, normpath

from msgspec.structs import asdict

from flux.envelope.operation import Call, Operation, ValueWithNote, optional, parameters, typed
from flux.envelope.secret_files import register_file, register_remaining
from flux.envelope.seen_files import note_read
from flux.exceptions import LimitReached, RunError, UserError
from flux.journal.records import Subject
from flux.media import MEDIA_TYPES, File, to_recorded
from flux.ops import views
from flux.ops.files import search
from flux.system.base import missing_message
from flux.system.files import NotAFile
from flux.values import MAX_VALUE_BYTES, Object, hash_bytes

GROUP = "workspace.read"
PATH = typed("string", "Relative to the workspace.", minLength=1)
_FOLDER = optional("string", "Where to look; the whole workspace by default.", minLength=1)
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _NotText(RunError):
    """A file cannot be read as text. `data` is its content."""

    def __init__(self, message: str, data: bytes) -> None:
        super().__init__(message)
        self.data = data


def reads_path(arguments: Object) -> list[Subject]:
    return [Subject("read", arguments.get("path", "."))]


async def text_of(call: Call, path: str) -> str:
    """A file's text, to parse or quote. `read` differs: it keeps a BOM, for writing back."""
    return _decoded(path, await _bytes_of(call, path), "utf-8-sig")


async def _bytes_of(call: Call, path: str) -> bytes:
    run, real = call.run, call.paths[path]
    data = await run.system.read(real)
    if any(run.gate.policy.is_secret_file(name) for name in {normpath(path), real}):
        register_file(run.secrets, path, data)
    return data


def _decoded(path: str, data: bytes, utf_8: str = "utf-8") -> str:
    """The text of a UTF-8 file, or of a UTF-16 one that has a byte order mark."""
    encoding = "UTF-16" if data.startswith(_UTF_16) else "UTF-8"
    problem = f"{path} is a binary file ({len(data):,} bytes)"
    try:
        if "\0" not in (text := data.decode(utf_8 if encoding == "UTF-8" else encoding)):
            return text
    except UnicodeDecodeError as error:
        if b"\0" not in data:
            problem = f"{path} is binary, or text that is not {encoding} (at byte {error.start})"
    raise _NotText(problem, data)


async def _load(call: Call, path: str) -> tuple[bytes, str]:
    """A file's bytes and text. A missing or binary file still counts as seen by the model."""
    real, data = call.paths[path], None
    # Any file may hold a copy of a secret, as a log does.
    await register_remaining(call.run.system, call.run.gate.policy, call.run.secrets)
    try:
        data = await _bytes_of(call, path)
        return data, _decoded(path, data)
    except RunError as error:
        if data is not None:
            note_read(call, {real: hash_bytes(data)})
        elif str(error) == missing_message(real):
            note_read(call, {real: None})
        raise


async def _read(call: Call) -> str | ValueWithNote:
    try:
        data, text = await _load(call, call.arguments["path"])
    except _NotText as error:
        if call.site.use and any(re.match(start, error.data) for start in MEDIA_TYPES.values()):
            return _as_media(call, error.data)
        raise RunError(str(error)) from None
    except RunError as error:
        if str(error) != str(NotAFile(call.path(), "a folder")):  # It may be a remote system's.
            raise
        listing, note = await search.list_folder(call)
        return ValueWithNote(_wanted_lines(call, listing)[0], note)
    text, is_whole = _wanted_lines(call, text)
    if call.site.use:
        found = {call.path(): hash_bytes(data)}
        note_read(call, found if is_whole else {}, {} if is_whole else found)
    if data.startswith(_UTF_16):
        return ValueWithNote(text, "the file is UTF-16; a write would save it as UTF-8")
    return text


def _wanted_lines(call: Call, text: str) -> tuple[str, bool]:
    """The lines that `offset` and `limit` select, and whether they are all."""
    offset, limit = call.arguments.get("offset", 0), call.arguments.get("limit")
    if not offset and limit is None:
        return text, True
    every = call.run.secrets.redact_lines(text)
    wanted = every[offset:][:limit]
    return "".join(wanted), len(wanted) == len(every)


def _as_media(call: Call, data: bytes) -> ValueWithNote:
    path, as_text = call.arguments["path"], data.decode(errors="replace")
    if call.run.secrets.redact(as_text) != as_text:
        raise RunError(f"{path} is not shown: it holds a secret, which cannot be masked in it")
    try:
        file = File(data, name=basename(path))
    except UserError as error:
        raise RunError(str(error)) from None
    return ValueWithNote(None, str(file), to_recorded([file]))


async def _read_many(call: Call) -> str:
    sections, size = [], 0
    whole: dict[str, str] = {}
    partly: dict[str, str] = {}
    for path in call.arguments["paths"]:
        data, text = await _load(call, path)
        sections.append(f"==> {path} <==\n{text}" + ("" if text.endswith("\n") else "\n"))
        if (size := size + len(sections[-1]) + 1) > MAX_VALUE_BYTES:
            raise LimitReached("these files come to more than 64 MiB, the limit for a value")
        if call.site.use:
            shown = whole if size <= views.MOST_CHARACTERS else partly
            shown[call.paths[path]] = hash_bytes(data)
    note_read(call, whole, partly)
    return "\n".join(sections)


async def _file_stat(call: Call) -> Object:
    stat = await call.run.system.stat(call.path())
    return {"path": call.arguments["path"], **asdict(stat)}


async def _path_exists(call: Call) -> bool:
    exists = await call.run.system.exists(call.path())
    if not exists:
        note_read(call, {call.path(): None})
    return exists


async def _now(call: Call) -> Object:
    unix = int(time.time())
    return {"utc": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix)), "unix": unix}


async def _cwd(call: Call) -> str:
    return (await call.run.system.describe()).workspace


async def _sys_info(call: Call) -> Object:
    machine = await call.run.system.describe()
    return {name: getattr(machine, name) for name in ("os", "arch", "hostname", "cpus")}


_reader = partial(Operation, group=GROUP, opens_paths=True, effects=frozenset({"read"}))
OPERATIONS = (
    _reader(
        name="read",
        description="Read a text file or some of its lines, see an image, or list a folder.",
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
        subjects=lambda arguments: [Subject("read", path) for path in arguments["paths"]],
        perform=_read_many,
        view=partial(views.truncated, "read the remaining files one at a time"),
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
        perform=search.glob,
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
            ignore_case=optional("boolean", "Match either case."),
            context=optional("integer", "Lines to give around each.", minimum=0, maximum=100),
            files_only=optional("boolean", "Give only the paths."),
        ),
        returns="array",
        subjects=reads_path,
        perform=search.grep,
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
