"""The chain of an export, which anyone can check with no key, and the head that sums it up.

It is made from the exported lines themselves, so it gives away nothing that they do not.
docs/audit.md defines it for those who check it with their own code.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from flux.exceptions import InvalidValue, UserError
from flux.journal.records import ENDED, Record
from flux.journal.views.queries import describe
from flux.lang.semantics import from_json
from flux.present.terminal import escaped_json
from flux.secrets.registry import Secrets
from flux.surfaces.report.redacting import redacted
from flux.values import hash_bytes

_LINE = re.compile(r'(\{.*),"chain":"([0-9a-f]{64})"\}')
_HEAD = re.compile(r"(\d{1,9})((?:\.\d{1,9}-\d{1,9})*):[0-9a-f]{64}")


class Broken(Exception):
    """The lines are not those that the chain, or the head, was made of."""


def lines_of(runs: Sequence[Sequence[Record]], secrets: Secrets) -> Iterator[str]:
    """A session's records as redacted JSON, with no chain."""
    for number, records in enumerate(runs, 1):
        for record in records:
            yield escaped_json(describe(redacted(record, secrets)) | {"run": number})


class Chain:
    """The links of a session's lines, by run."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._links: dict[int, list[str]] = {}
        self._ended: set[int] = set()
        for line in lines:
            self.add(line)

    @classmethod
    def of_export(cls, lines: Iterable[str]) -> "Chain":
        """Raises `Broken` at the first line that does not follow from those before it."""
        chain = cls()
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line:
                continue
            if not (found := _LINE.fullmatch(line)):
                raise Broken(f"line {number} has no chain")
            try:
                follows = chain.add(found[1] + "}") == line
            except (InvalidValue, KeyError, TypeError):
                follows = False
            if not follows:
                raise Broken(f"line {number} was changed, added or moved, or one before it removed")
        return chain

    def add(self, line: str) -> str:
        """Gives the line with its link."""
        fields = from_json(line)
        links = self._links.setdefault(fields["run"], [])
        links.append(hash_bytes(f"{links[-1] if links else ''}{line}".encode()))
        if fields["kind"] == "run.end" and fields["status"] in ENDED:
            self._ended.add(fields["run"])
        return f'{line[:-1]},"chain":"{links[-1]}"}}'

    def head(self) -> str:
        unended = {run: len(links) for run, links in self._links.items() if run not in self._ended}
        return self._head(len(self._links), unended)

    def check(self, head: str) -> tuple[int, int]:
        """Gives how many records the head covers, and how many came later. Raises `Broken`."""
        if not (found := _HEAD.fullmatch(head := head.strip().lower())):
            raise UserError("that is not a head, as `flux verify SESSION --head` prints one")
        runs = int(found[1])
        unended = {int(run): int(n) for run, n in re.findall(r"(\d+)-(\d+)", found[2])}
        for run in range(1, runs + 1):
            if len(self._links.get(run, ())) < max(1, unended.get(run, 1)):
                raise Broken(f"run {run} lacks records that the head covers")
        if self._head(runs, unended) != head:
            raise Broken("the records are not those that the head was made of")
        covered = sum(len(self._links[run][: unended.get(run)]) for run in range(1, runs + 1))
        return covered, sum(map(len, self._links.values())) - covered

    def _head(self, runs: int, unended: Mapping[int, int]) -> str:
        ends = "".join(self._links[run][unended.get(run, 0) - 1] for run in range(1, runs + 1))
        lengths = "".join(f".{run}-{length}" for run, length in unended.items())
        return f"{runs}{lengths}:{hash_bytes(ends.encode())}"
