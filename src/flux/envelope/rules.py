"""A permission rule: `op`, or `op(subject)`.

Where a rule can be read two ways, one that allows is read narrowly and one that restricts widely.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.exceptions import ConfigurationError, InvalidValue
from flux.journal.records import Subject
from flux.system.globs import compile_glob

Decision: TypeAlias = Literal["allow", "ask", "deny"]

_RULE = re.compile(r"([A-Za-z_*][\w.*-]*)\s*(?:\((.*)\))?", re.DOTALL)
_QUOTED = re.compile(r"""^(["'])(.+)\1$""")
_SPECIAL = re.compile(r"[*?\[{}\\()'\"\s]")


class Rule(Struct, frozen=True):
    """`origin` says where it was written. With a `caller`, it holds for that one alone."""

    decision: Decision
    op: str
    pattern: str | None
    origin: str
    caller: str | None
    covers_path: Callable[[str], bool]

    def __str__(self) -> str:
        return self.op if self.pattern is None else f"{self.op}({self.pattern})"

    def names(self, op: str) -> bool:
        return fnmatchcase(op.lower(), self.op)

    def matches(self, op: str, subject: Subject | None) -> bool:
        named = self.names(op)
        if subject is None:
            return named and self.pattern is None
        # `read` and `write` also stand for every operation that reads or changes a file.
        family = self.op == subject.kind
        if self.pattern is None:
            return named or (family and self.decision != "allow")
        return (named or family) and self.covers_path(subject.name)


def parse_rule(
    text: str, decision: Decision, origin: str, *, caller: str | None = None, workspace: str = ""
) -> Rule:
    found = _RULE.fullmatch(text.strip())
    if found is None or (found[2] is not None and not found[2].strip()):
        raise ConfigurationError(
            f"{origin}: '{text}' is not a rule; write an operation's name, or one with a subject"
            " such as write(docs/**)"
        )
    op, pattern = found[1].lower(), found[2] and _QUOTED.sub(r"\2", found[2].strip())
    if pattern and ", " in pattern:
        raise ConfigurationError(f"{origin}: '{text}' lists several subjects; give each a rule")
    if pattern and ".." in pattern.split("/"):
        raise ConfigurationError(f"{origin}: the rule '{text}' has '..'; give the path without it")
    try:
        covers = _path_matcher((pattern or "**").removeprefix(workspace), decision)
    except InvalidValue as error:
        raise ConfigurationError(f"{origin}: in the rule '{text}': {error}") from None
    return Rule(decision, op, pattern, origin, caller, covers)


def rule_for(subject: Subject) -> str:
    """The text of a rule that covers this subject and no other."""
    literal = _SPECIAL.sub(r"\\\g<0>", subject.name)
    return f"{subject.kind}({literal})"


def _path_matcher(pattern: str, decision: Decision) -> Callable[[str], bool]:
    if decision == "allow":
        # A plain name is that one file, and not its namesakes in other folders.
        is_plain = "/" not in pattern and "*" not in pattern.replace("\\*", "")
        return compile_glob(f"/{pattern}" if is_plain else pattern)
    # Some file systems ignore letter case, so a restriction does too.
    # A rule on all that is in a folder is on the folder too, so that searching it meets the rule.
    folder = pattern.removesuffix("/**")
    if folder != pattern and "/" not in folder:
        folder = f"/{folder}"
    matches = compile_glob(folder.rstrip("/") or "**", ignore_case=True)

    def covers(path: str) -> bool:
        while path and not matches(path):
            path = path.rpartition("/")[0]
        return bool(path)

    return covers
