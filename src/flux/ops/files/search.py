"""`glob`, `grep` and the listing of a folder. They show only what policy lets them read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from posixpath import join, normpath

from flux.envelope.operation import Call, ValueWithNote
from flux.envelope.secret_files import register_changed, register_paths
from flux.exceptions import InvalidValue, RunError
from flux.system.base import Match
from flux.system.encodings import encoding_of
from flux.values import Json, Object, count, lines

_MOST_NAMED = 5


async def _find(call: Call, pattern: str | None) -> tuple[list[str], list[str]]:
    """The files under the call's path that it may read, and a note if there are others."""
    if pattern and ".." in pattern.split("/"):
        raise InvalidValue("a pattern cannot go up with '..': give that folder as `path`")
    paths = await call.run.system.glob(call.path(), pattern)
    allowed = call.run.gate.readable(call, paths)
    left_out = len(paths) - len(allowed)
    note = f"left out {count(left_out, 'file')} that policy does not allow it to read"
    return allowed, [note] if left_out else []


def _noted(value: Json, notes: Sequence[str]) -> Json | ValueWithNote:
    return ValueWithNote(value, "; ".join(notes)) if notes else value


async def glob(call: Call) -> Json | ValueWithNote:
    return _noted(*await _find(call, call.arguments["pattern"]))


async def grep(call: Call) -> Json | ValueWithNote:
    arguments, most = call.arguments, call.arguments.get("max_results")
    paths, notes = await _find(call, arguments.get("glob"))
    run = call.run
    secret_files = [path for path in paths if run.gate.policy.is_secret_file(path)]
    await register_paths(run.system, run.secrets, secret_files)
    await register_changed(run.system, run.gate.policy, run.secrets)
    pattern, literal = arguments["pattern"], arguments.get("literal", False)
    if arguments.get("ignore_case"):
        pattern, literal = f"(?i){_quoted(pattern) if literal else pattern}", False
    files_only = arguments.get("files_only", False)
    matches = await run.system.grep(
        paths, pattern, literal=literal, limit=most and most + 1, first_only=files_only
    )
    found = matches.lines
    notes += _skipped(matches.skipped)
    if most and len(found) > most:
        notes.append(f"stopped at max_results ({most}); there are more matches")
    if files_only:
        return _noted([match.path for match in found[:most]], notes)
    shown = []
    for path, in_file in groupby(found[:most], lambda match: match.path):
        shown += await _redacted_in_place(call, path, list(in_file))
    return _noted(shown, notes)


def _quoted(text: str) -> str:
    """An RE2 pattern that matches just this text."""
    return r"\Q" + text.replace(r"\E", r"\E\\E\Q") + r"\E"


async def list_folder(call: Call) -> tuple[str, str]:
    """A folder's files, and its folders with how many files each holds; and a note."""
    paths, notes = await _find(call, None)
    root = (await call.run.system.describe()).workspace
    prefix = normpath(join(root, call.path())).rstrip("/") + "/"
    steps = [normpath(join(root, path)).removeprefix(prefix).partition("/") for path in paths]
    folders = Counter(name for name, slash, _ in steps if slash)
    rows = [f"{name}/ ({count(files, 'file')})" for name, files in folders.items()]
    rows += [name for name, slash, _ in steps if not slash]
    note = "it is a folder, listed without what git ignores and empty folders"
    return "".join(f"{row}\n" for row in rows or ["(no files)"]), "; ".join([note, *notes])


def _skipped(reasons: Mapping[str, str]) -> list[str]:
    """A note for each reason, which names the first few files."""
    notes = []
    for reason in dict.fromkeys(reasons.values()):
        paths = [path for path in reasons if reasons[path] == reason]
        named = ", ".join(paths[:_MOST_NAMED]) + (", …" if len(paths) > _MOST_NAMED else "")
        notes.append(f"skipped {count(len(paths), 'file')} {reason}: {named}")
    return notes


async def _redacted_in_place(call: Call, path: str, matches: list[Match]) -> list[Object]:
    """One file's matches and their context, without parts of secrets that span several lines."""
    secrets, context = call.run.secrets, int(call.arguments.get("context", 0))
    shown: list[Object] = [{"path": path, "line": it.line, "text": it.text} for it in matches]
    if not context and not any(secrets.may_run_over(match.text) for match in matches):
        return shown
    try:
        data = await call.run.system.read(path)
    except RunError:
        data = b""
    whole = data.decode(encoding_of(data), errors="replace").removeprefix("\ufeff")
    whole = whole.replace("\r\n", "\n")
    plain = lines(whole)
    redacted = [line.removesuffix("\n") for line in secrets.redact_lines(whole)]
    for match in shown:
        at, before, after = match["line"] - 1, [], []
        if at < len(plain) and plain[at].removesuffix("\n") == match["text"]:
            match["text"] = redacted[at]
            before, after = redacted[max(0, at - context) : at], redacted[at + 1 : at + 1 + context]
        elif secrets.may_run_over(match["text"]):  # The file has changed, or is too large to hold.
            match["text"] = "[left out: it may hold part of a secret]"
        if context:
            match |= {"before": before, "after": after}
    return shown
