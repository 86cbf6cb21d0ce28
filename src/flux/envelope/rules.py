"""A permission rule: `op`, or `op(subject)` with a path glob, leading arguments or a host.

Where a rule can be read two ways, one that allows is read narrowly and one that restricts widely.
"""

import re
import shlex
from collections.abc import Callable
from fnmatch import fnmatchcase
from posixpath import expanduser
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.envelope.command_lines import inline_program_at, lasting_prefix, words_of
from flux.exceptions import ConfigurationError, InvalidValue
from flux.journal.records import Subject
from flux.regexes import lazy_regex
from flux.system.path_patterns import PathPattern, matcher

Decision: TypeAlias = Literal["allow", "ask", "deny"]

# A rule on one of these stands for every operation with that kind of subject.
_FAMILIES = {
    "read": "read",
    "write": "write",
    "proc.run": "process",
    "web.fetch": "host",
    "http.request": "host",
}
CONNECT = "sandbox.connect"
"""What rules call a confined command's connection to a host."""
_TAKES_A_COMMAND = lazy_regex(r"proc\..*|bash")
_RULE = lazy_regex(r"([A-Za-z_*][\w.*-]*)\s*(?:\((.*)\))?", re.DOTALL)
_QUOTED = lazy_regex(r"""^(["'])([^"']+)\1$""")
_SPECIAL_IN_PATHS = lazy_regex(r"^~|[*?\[{}\\()'\"\s]")
_SPECIAL_IN_WORDS = lazy_regex(r"[*?\[]")
_ESCAPED_IN_WORDS = lazy_regex(r"\[[*?\[]\]")


class Rule(Struct, frozen=True):
    """One allow, ask or deny rule."""

    decision: Decision
    op: str
    pattern: str | None
    origin: str  # Where it was written.
    caller: str | None  # The only caller that it applies to, if any.
    paths: PathPattern
    covers_path: Callable[[str], bool]

    def __str__(self) -> str:
        return self.op if self.pattern is None else f"{self.op}({self.pattern})"

    def at(self, workspace: str) -> "Rule":
        """The rule as it reads for a workspace with that absolute path."""
        return parse_rule(
            str(self), self.decision, self.origin, caller=self.caller, workspace=workspace
        )

    def names(self, op: str) -> bool:
        return fnmatchcase(op.lower(), self.op)

    def may_judge_reads(self, op: str) -> bool:
        """Whether it can match a path that this operation reads."""
        return self.names(op) or _FAMILIES.get(self.op) == "read"

    def matches(self, op: str, subject: Subject | None) -> bool:
        named, allows = self.names(op), self.decision == "allow"
        if subject is None:
            return named and self.pattern is None
        if allows and not subject.plain:
            return False
        family = _FAMILIES.get(self.op) == subject.kind
        if self.pattern is None:
            return named or (family and not allows)
        if subject.kind == "host":
            return (named or (family and not allows)) and _covers_host(self.pattern, subject.name)
        if subject.kind == "url":
            return named and _covers_url(self.pattern, subject.name)
        if subject.kind == "process":
            wanted, words = words_of(self.pattern), words_of(subject.name)
            omitted = [0] * (named or family) + [subject.fixed] * named
            return any(covers_command(wanted, words, narrowly=allows, skip=n) for n in omitted)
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
    try:
        if pattern and _FAMILIES.get(op) == "host":
            from flux.net.urls import check_entry

            check_entry(pattern.replace("*", "x"))
        path = (
            "**" if pattern is None or op == CONNECT or _TAKES_A_COMMAND.fullmatch(op) else pattern
        )
        paths = PathPattern(expanduser(path), decision == "allow", workspace)
        covers = matcher(paths)
    except (InvalidValue, ValueError) as error:  # The latter from `~` and an impossible name.
        raise ConfigurationError(f"{origin}: in the rule '{text}': {error}") from None
    return Rule(decision, op, pattern, origin, caller, paths, covers)


def rule_for(op: str, subject: Subject) -> str | None:
    """The rule that "always" offers for a subject, or None if any would allow far more."""
    if subject.is_path:
        literal = _SPECIAL_IN_PATHS.sub(r"\\\g<0>", subject.name)
        literal = re.sub(r"\\\s\Z", r"[\g<0>]", literal)  # Spaces around a subject are dropped.
        return f"{subject.kind}({literal})"
    if subject.kind == "host":
        return f"{op}({subject.name})"
    if subject.kind == "url":
        return op
    if (prefix := lasting_prefix(words_of(subject.name))) is None:
        return None
    words = (_SPECIAL_IN_WORDS.sub(r"[\g<0>]", word) for word in prefix)
    # Quotes around a whole subject are dropped, which would part a lone word at its spaces.
    return "proc.run({})".format(_QUOTED.sub(r"\g<0>''", shlex.join(words)))


def _covers_host(pattern: str, host: str) -> bool:
    from flux.net.urls import covers_host

    return covers_host(pattern, host)


def _covers_url(pattern: str, url: str) -> bool:
    from flux.net.urls import parse_url

    return fnmatchcase(url, pattern) or _covers_host(pattern, parse_url(url).host)


def covers_command(wanted: list[str], words: list[str], *, narrowly: bool, skip: int = 0) -> bool:
    """Narrowly, the command starts with those words, which spell out any option such as `-c`.

    Widely, the program is known by its file's name, and other arguments may come between them.
    `skip` is the number of leading words that `wanted` leaves out.
    """
    given = words[skip:]
    if not wanted or len(given) < len(wanted):
        return False
    if narrowly:
        if (inline := inline_program_at(words)) and words[inline] not in wanted:
            return False
        return all(map(_allows_word, given, wanted))
    program, name = (words[0].rpartition("/")[2].lower() for words in (given, wanted))
    rest = iter(given[1:])
    found = (any(word == it or fnmatchcase(word, it) for word in rest) for it in wanted[1:])
    return fnmatchcase(program, name) and all(found)


def _allows_word(word: str, pattern: str) -> bool:
    """A word matches itself, unless it has an escape such as `[*]`, which stands for another."""
    return fnmatchcase(word, pattern) or (word == pattern and not _ESCAPED_IN_WORDS.search(word))
