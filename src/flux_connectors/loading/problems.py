"""The problems found in a definition. Each names its file and key, and is reported once."""

import re
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from flux.exceptions import UserError
from flux.values import suggestion

_MOST_HINTS = 50
"""A hint compares a name with every known one, which is slow when a thousand are wrong."""


class Problem(Struct, frozen=True):
    file: str
    key: str
    """Empty for a problem of the whole file."""
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.key, self.message) if part)


class FaultyDefinition(UserError):
    """Every problem that was found, one to a line."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = tuple(problems)


class Report:
    """The problems of one file. A value that could not be read gets no further ones."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self.unread: set[str] = set()
        self.partial = False
        """Whether a problem has kept out operations that a spec would have given."""

    def problem(self, key: str, message: str) -> None:
        if self.was_read(key):
            self.problems.append(Problem(self.file, key, message))

    def warn(self, key: str, message: str) -> None:
        self.warnings.append(Problem(self.file, key, message))

    def was_read(self, *keys: str) -> bool:
        """Whether these hold what the file said, rather than a placeholder for a faulty value."""
        return not self.unread or not any(
            key[: end.start()] in self.unread
            for key in keys
            for end in re.finditer(r"[.\[]|$", key)
        )

    def hint(self, name: str, known: Iterable[str]) -> str:
        return suggestion(name, known) if len(self.problems) < _MOST_HINTS else ""

    def resolves(self, key: str, name: str, known: Collection[str], kind: str) -> bool:
        if name not in known:
            self.problem(key, f"there is no {kind} {name!r}{self.hint(name, known)}")
        return name in known

    def spelled(self, key: str, text: str, pattern: str, rule: str) -> None:
        if not re.fullmatch(pattern, text):
            self.problem(key, f"{text!r} must be {rule}")

    def distinct(self, named: Iterable[tuple[str, str]], kind: str) -> None:
        """`named` gives each key with the name that it holds."""
        first: dict[str, str] = {}
        for key, name in named:
            if name in first:
                self.problem(key, f"the {kind} {name!r} is already taken, by {first[name]}")
            first.setdefault(name, key)


def entry_key(table: str, name: str, index: int) -> str:
    """The key of one of the file's `[[table]]`s, which goes by its name if it has one."""
    return f"{table}[{name or index}]"
