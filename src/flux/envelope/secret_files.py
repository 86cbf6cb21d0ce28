"""Registers the secrets in files such as `.env`, before any text that may hold them is shown.

A run starts with a quick search, which in a small repository finds everything. The rest is
searched when it is first needed. No file stops a run, however large or odd it is.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec import Struct

from flux.envelope.policy import Policy
from flux.exceptions import LimitReached, RunError
from flux.regexes import lazy_regex
from flux.secrets.registry import Secrets
from flux.secrets.sources import register_content
from flux.system.base import SecretFile, System
from flux.system.encodings import encoding_of
from flux.system.secret_names import is_usual_secret_file

_WILDCARD = lazy_regex(r"[*?\[{\\]|/$")
_CREDENTIAL_WORD = lazy_regex(r"key|token|secret|pass|pwd|auth|credential|://.*@", re.IGNORECASE)
_LONGEST_LINE = 8192
_MOST_LINES = 5000


class _Progress(Struct):
    known: set[bytes] = set()
    """The digests of the files that are registered."""
    complete: bool = False
    """Whether a search has covered the whole repository since the last run started."""


_PROGRESS: WeakKeyDictionary[Secrets, _Progress] = WeakKeyDictionary()


async def register_secret_files(system: System, policy: Policy, secrets: Secrets) -> None:
    """At a run's start: the files near the root, or all if `secret_files` has a wildcard."""
    patterns = await _patterns(system, policy)
    await _search(system, secrets, patterns, quick=not any(map(_WILDCARD.search, patterns)))


async def register_remaining(system: System, policy: Policy, secrets: Secrets) -> None:
    """The files that the quick search did not reach. Free once they are registered."""
    if not _progress(secrets).complete:
        await register_changed(system, policy, secrets)


async def register_changed(system: System, policy: Policy, secrets: Secrets) -> None:
    """All secret files that are new or have changed, anywhere in the repository."""
    await _search(system, secrets, await _patterns(system, policy), quick=False)


async def register_paths(system: System, secrets: Secrets, paths: Iterable[str]) -> None:
    for path in paths:
        try:
            *_, real = await system.resolve(path)
            content = await system.read(real)
        except LimitReached:  # A search could still show its lines.
            raise
        except RunError:
            continue
        register_file(secrets, path, content)


def register_found(secrets: Secrets, files: Iterable[SecretFile]) -> None:
    for file in files:
        register_file(secrets, file.name, file.content)
        _progress(secrets).known.add(file.digest)


def known_files(secrets: Secrets) -> frozenset[bytes]:
    return frozenset(_progress(secrets).known)


def register_file(secrets: Secrets, path: str, content: bytes) -> None:
    """Text with NULs in it counts too. Of very long text, only keys and likely lines do."""
    encoding = encoding_of(content)
    if encoding == "utf-8" and b"\0" in content:
        try:
            content = re.sub("\0+", "\n", content.decode()).encode()
        except UnicodeDecodeError:
            return
    try:
        register_content(secrets, path, content)
    except LimitReached:
        lines = content.decode(encoding, errors="replace").splitlines()
        likely = [it for it in lines if len(it) < _LONGEST_LINE and _CREDENTIAL_WORD.search(it)]
        with suppress(LimitReached):
            register_content(secrets, path, "\n".join(likely[:_MOST_LINES]).encode())


def _progress(secrets: Secrets) -> _Progress:
    return _PROGRESS.setdefault(secrets, _Progress())


async def _search(
    system: System, secrets: Secrets, patterns: Sequence[str], *, quick: bool
) -> None:
    found = await system.secret_files(patterns, known_files(secrets), quick=quick)
    register_found(secrets, found.files)
    _progress(secrets).complete = found.complete


async def _patterns(system: System, policy: Policy) -> list[str]:
    """Those of `secret_files` that add to the usual names, from the workspace's root."""
    patterns = []
    for pattern in dict.fromkeys(rule.pattern for rule in policy.secret_files if rule.pattern):
        if pattern.startswith("/"):
            root = (await system.describe()).workspace
            pattern = "/" + pattern.removeprefix(f"{root}/").lstrip("/")
        if "/" in pattern or _WILDCARD.search(pattern) or not is_usual_secret_file(pattern):
            patterns.append(pattern)
    return patterns
