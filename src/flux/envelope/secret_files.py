"""The secrets in files such as `.env`, registered before any of their text is shown.

A file that is missing, unreadable or not text has none, and never stops a run. Text too long to
search does, since its secrets would go unmasked.
"""

import re
from collections.abc import Iterable

from flux.envelope.policy import Policy
from flux.envelope.secret_values import register_content
from flux.envelope.secrets import Secrets
from flux.exceptions import LimitReached, RunError
from flux.system.base import System

_WILDCARD = re.compile(r"[*?\[{\\]|/$")


async def register_secret_files(system: System, policy: Policy, secrets: Secrets) -> None:
    for pattern in dict.fromkeys(rule.pattern for rule in policy.secret_files if rule.pattern):
        try:
            paths = await _paths(system, pattern)
        except RunError:
            continue
        await register_paths(system, secrets, paths)


async def register_paths(system: System, secrets: Secrets, paths: Iterable[str]) -> None:
    for path in paths:
        try:
            *_, real = await system.resolve(path)
            content = await system.read(real)
        except LimitReached:  # A search could still show its lines.
            raise
        except RunError:
            continue
        register_content(secrets, path, content)


def is_secret_file(policy: Policy, path: str) -> bool:
    return any(rule.covers_path(path) for rule in policy.secret_files)


async def _paths(system: System, pattern: str) -> list[str]:
    if pattern.startswith("/"):
        pattern = pattern.removeprefix(f"{(await system.describe()).workspace}/")
    if _WILDCARD.search(pattern):
        return await system.glob(".", pattern, ignored=True)
    return [pattern.lstrip("/")]
