"""Parsers for the views of `glob` and `read`. A truncated listing is counted from its totals."""

import re
from collections import Counter
from typing import Self

import msgspec

_TOTAL = re.compile(r"(\d+) files?")
_NOTE = re.compile(r"\[.* .*\]")
_BY_FOLDER = "[by folder: "
_FOLDER_COUNT = re.compile(r"(.+?/) (\d+)(?:, |\]$)")


class Listing(msgspec.Struct, frozen=True):
    total: int
    paths: list[str]
    notes: list[str]

    @classmethod
    def parse(cls, view: str) -> Self | None:
        first, *lines = view.rstrip("\n").split("\n")
        total = _TOTAL.fullmatch(first)
        if total is None:
            return None
        notes: list[str] = []
        while lines and _NOTE.fullmatch(lines[-1]):
            notes.insert(0, lines.pop())
        return cls(int(total[1]), lines, notes)

    def by_folder(self) -> Counter[str]:
        """True counts by top-level folder, "./" being the top. Small folders may be missing."""
        if len(self.paths) == self.total:
            return Counter(f"{path.split('/')[0]}/" if "/" in path else "./" for path in self.paths)
        note = next((note for note in self.notes if note.startswith(_BY_FOLDER)), "")
        counts = _FOLDER_COUNT.findall(note.removeprefix(_BY_FOLDER))
        return Counter({folder: int(count) for folder, count in counts})


def file_text(view: str) -> str:
    """The lines that `read` showed, without their numbers."""
    return "\n".join(re.findall(r"^ *\d+\t(.*?)\r?$", view, re.MULTILINE)).lstrip("\ufeff")
