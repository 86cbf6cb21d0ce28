"""The `glob` and `grep` operations. They show only the files that policy lets them read."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from flux.envelope.operation import Call, ValueWithNote
from flux.envelope.secret_files import register_changed, register_paths
from flux.exceptions import RunError
from flux.system.base import Match
from flux.system.encodings import encoding_of
from flux.values import Json, count, lines

_MOST_NAMED = 5


async def _find(call: Call, pattern: str | None) -> tuple[list[str], list[str]]:
    """The files under the call's path that it may read, and a note if there are others."""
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
    matches = await run.system.grep(
        paths,
        arguments["pattern"],
        literal=arguments.get("literal", False),
        limit=most and most + 1,
    )
    found = matches.lines
    notes += _skipped(matches.skipped)
    if most and len(found) > most:
        notes.append(f"stopped at max_results ({most}); there are more matches")
    shown = [
        {"path": path, "line": line, "text": text}
        for path, in_file in groupby(found[:most], lambda match: match.path)
        for line, text in (await _redacted_in_place(call, path, list(in_file))).items()
    ]
    return _noted(shown, notes)


def _skipped(reasons: Mapping[str, str]) -> list[str]:
    """A note for each reason, which names the first few files."""
    notes = []
    for reason in dict.fromkeys(reasons.values()):
        paths = [path for path in reasons if reasons[path] == reason]
        named = ", ".join(paths[:_MOST_NAMED]) + (", …" if len(paths) > _MOST_NAMED else "")
        notes.append(f"skipped {count(len(paths), 'file')} {reason}: {named}")
    return notes


async def _redacted_in_place(call: Call, path: str, matches: list[Match]) -> dict[int, str]:
    """One file's matches by line, without their parts of secrets that run over several lines."""
    secrets, texts = call.run.secrets, {match.line: match.text for match in matches}
    doubtful = [line for line, text in texts.items() if secrets.may_run_over(text)]
    if not doubtful:
        return texts
    try:
        data = await call.run.system.read(path)
    except RunError:
        data = b""
    whole = data.decode(encoding_of(data), errors="replace").removeprefix("\ufeff")
    whole = whole.replace("\r\n", "\n")
    plain, redacted = lines(whole), secrets.redact_lines(whole)
    for line in doubtful:
        if line <= len(plain) and plain[line - 1].removesuffix("\n") == texts[line]:
            texts[line] = redacted[line - 1].removesuffix("\n")
        else:  # The file has changed since the search, or is too large to hold.
            texts[line] = "[left out: it may hold part of a secret]"
    return texts
