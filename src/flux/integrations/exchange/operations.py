"""The operations that Exchange grants. They are all on offer or all withdrawn, and run only there.

A grant lets a call through Exchange, and local policy still decides whether it is made.
"""

import logging
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.envelope.site import dotted
from flux.exceptions import ConfigurationError, InvalidValue, RunError, UserError
from flux.integrations.exchange.calls import invoke, said_in
from flux.integrations.exchange.client import Link, link_from
from flux.integrations.exchange.listing import Entry, check_free, read_listing
from flux.journal.records import Finished, Frozen, Opened, Record, Started, Subject
from flux.lang.semantics import from_json
from flux.secrets.registry import Secrets

_MOST_BYTES = 2 * 1024 * 1024
_LONGEST_DESCRIPTION = 2000
_LONGEST_PROBLEM = 500
_log = logging.getLogger("flux")


class Exchange:
    def __init__(self, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._environ, self._secrets = environ, secrets
        self.operations: Mapping[str, Operation] = {}
        self.problem: str | None = None
        """Why they are withdrawn, if they are."""
        self._read: tuple[bytes, Mapping[str, Operation]] | None = None
        self._kept: dict[str, Operation] = {}
        self._rests_until = 0.0

    @cached_property
    def link(self) -> Link:
        link = link_from(self._environ)
        if link is None:
            raise ConfigurationError("it is no longer configured")
        return link

    async def refresh(self, taken: Iterable[str]) -> None:
        """Take in what is granted now. A failure withdraws it all, and is told once."""
        if (began := time.monotonic()) < self._rests_until:
            return
        was_away = self.problem
        if await self.examine(taken):
            # So that an Exchange which hangs does not cost every turn its timeout.
            spent = time.monotonic() - began
            self._rests_until = began + 2 * spent if spent > 5 else 0
            if not was_away:
                _log.warning("warning: Exchange's operations are withdrawn: %s", self.problem)

    async def examine(self, taken: Iterable[str]) -> str | None:
        """As `refresh`, but gives the problem and tells nobody."""
        granted: Mapping[str, Operation] = {}
        try:
            granted, self.problem = await self._granted(taken), None
        except (RunError, ConfigurationError) as error:
            self.problem = self._line(str(error))[:_LONGEST_PROBLEM]
        self.operations = {**self._kept, **granted}
        return self.problem

    def keep(self) -> None:
        """For a program that was checked once and goes on running.

        Once withdrawn, these are hidden from models, and its own calls get Exchange's refusal.
        """
        self._kept = {name: replace(op, group=None) for name, op in self.operations.items()}

    def check_resumable(self, records: Sequence[Record], known: Container[str]) -> None:
        """Without an operation that it uses, a run would take another course than it did."""
        opened = records[0]
        if self.problem is None or not isinstance(opened, Opened):
            return
        used = {record.op for record in records if isinstance(record, Started | Finished)}
        used |= {a.op for record in records if isinstance(record, Frozen) for a in record.actions}
        for name in from_json(opened.catalogue):
            is_used = name in used or name in opened.source or dotted(name) in opened.source
            if is_used and name not in known:
                raise UserError(
                    f"that run needs {name}, and can be resumed when Exchange is back:"
                    f" {self.problem}"
                )

    async def aclose(self) -> None:
        if "link" in vars(self):
            await self.link.network.aclose()

    async def _granted(self, taken: Iterable[str]) -> Mapping[str, Operation]:
        answer = await self.link.ask("/api/catalogue/effective", _MOST_BYTES)
        if answer.status != 200:
            raise RunError(f"{self.link.origin} answered {answer.status}: {said_in(answer)[1]}")
        try:
            if answer.body is None:
                raise InvalidValue(f"it is larger than {_MOST_BYTES >> 20} MiB")
            if self._read is None or self._read[0] != answer.body:
                entries, has_keys = read_listing(answer.body)
                made = {name: self._operation(name, e, has_keys) for name, e in entries.items()}
                self._read = answer.body, made
            check_free(self._read[1], taken)
        except InvalidValue as error:
            raise RunError(f"the catalogue of {self.link.origin} is refused: {error}") from None
        return self._read[1]

    def _operation(self, name: str, entry: Entry, has_keys: bool) -> Operation:
        is_harmless = entry.reads and entry.idempotency == "idempotent"
        subjects = [Subject("url", self.link.origin + entry.path)]
        on = f" (connection: {entry.connection})" if name != entry.id else ""
        group = f"exchange.{entry.connector}" if entry.connector else "exchange"
        return Operation(
            name=name,
            description=self._line(entry.description)[:_LONGEST_DESCRIPTION] + on,
            schema={"type": "object", "properties": {}} | self._secrets.redact(entry.input_schema),
            perform=partial(invoke, self.link, entry),
            group=group if entry.expose else None,
            effects=frozenset({"network", "read" if entry.reads else "send_external"}),
            risk="critical" if entry.risk == "destructive" else entry.risk,
            idempotency="idempotent" if is_harmless else "non_idempotent",
            subjects=lambda arguments: subjects,
            default="allow" if entry.reads else "ask",
            # A second connection changes its name, and must not free it from a rule.
            alias_of=entry.id,
            from_exchange=True,
            idempotency_service=self.link.account if has_keys and not is_harmless else None,
        )

    def _line(self, text: str) -> str:
        """Exchange's words, fit for a terminal."""
        return "".join(filter(str.isprintable, " ".join(self._secrets.redact(text).split())))
