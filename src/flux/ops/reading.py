"""Operations that read the workspace. A value is whole; only a model's view of it is cut."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from posixpath import normpath

from flux.envelope.operation import Call, Noted, Operation, optional, parameters, typed
from flux.envelope.secret_files import is_secret_file, register_content, register_paths
from flux.exceptions import LimitReached, RunError
from flux.journal.records import Subject
from flux.ops import views
from flux.system.base import Match
from flux.values import MAX_VALUE_BYTES, Json, Object, count, lines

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


async def _find(call: Call, pattern: str | None) -> tuple[list[str], list[str]]:
    """The files under the call's path that it may read, and a note if there are others."""
    paths = await call.run.system.glob(call.path(), pattern)
    allowed = call.run.gate.readable(call, paths)
    left_out = len(paths) - len(allowed)
    note = f"left out {count(left_out, 'file')} that policy does not allow it to read"
    return allowed, [note] if left_out else []


def _noted(value: Json, notes: Sequence[str]) -> Json | Noted:
    return Noted(value, "; ".join(notes)) if notes else value


async def _glob(call: Call) -> Json | Noted:
    return _noted(*await _find(call, call.arguments["pattern"]))


async def _grep(call: Call) -> Json | Noted:
    arguments, most = call.arguments, call.arguments.get("max_results")
    paths, notes = await _find(call, arguments.get("glob"))
    run = call.run
    secret_files = [path for path in paths if is_secret_file(run.gate.policy, path)]
    await register_paths(run.system, run.secrets, secret_files)
    found = await run.system.grep(
        paths,
        arguments["pattern"],
        literal=arguments.get("literal", False),
        limit=most and most + 1,
    )
    if most and len(found) > most:
        notes.append(f"stopped at max_results ({most}); there are more matches")
    shown = [
        {"path": path, "line": line, "text": text}
        for path, matches in groupby(found[:most], lambda match: match.path)
        for line, text in (await _redacted_in_place(call, path, list(matches))).items()
    ]
    return _noted(shown, notes)


async def _redacted_in_place(call: Call, path: str, matches: list[Match]) -> dict[int, str]:
    """One file's matches by line, without their parts of secrets that run over several lines."""
    secrets, texts = call.run.secrets, {match.line: match.text for match in matches}
    doubtful = [line for line, text in texts.items() if secrets.may_run_over(text)]
    if not doubtful:
        return texts
    try:
        whole = (await call.run.system.read(path)).decode("utf-8-sig", errors="replace")
    except RunError:
        whole = ""
    whole = whole.replace("\r\n", "\n")
    plain, redacted = lines(whole), secrets.redact_lines(whole)
    for line in doubtful:
        if line <= len(plain) and plain[line - 1].removesuffix("\n") == texts[line]:
            texts[line] = redacted[line - 1].removesuffix("\n")
        else:  # The file has changed since the search, or is too large to hold.
            texts[line] = "[left out: it may hold part of a secret]"
    return texts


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
        perform=_glob,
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
        perform=_grep,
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
