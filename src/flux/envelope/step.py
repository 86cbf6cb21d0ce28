"""Reads and writes the records of one dispatched call, and redacts whatever goes into them."""

import time

from msgspec.structs import astuple

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.confinement import is_confined
from flux.envelope.operation import Call, Operation, ValueWithNote
from flux.envelope.site import CallSite
from flux.exceptions import Interrupted, RunError
from flux.journal.journal import Journal
from flux.journal.records import Changed, Failure, Finished, Started
from flux.journal.saved import Saved
from flux.journal.views.command_changes import changes_in_words
from flux.secrets.registry import Secrets
from flux.values import Json, Object, to_text


class Step:
    """The records of one call. Raises `Divergence` if the journal has another at this step."""

    def __init__(
        self,
        journal: Journal,
        secrets: Secrets,
        site: CallSite,
        operation: Operation,
        arguments: Object,
    ) -> None:
        self._journal, self._secrets = journal, secrets
        self._site, self._operation = site, operation
        self.started = journal.find(Started, site.step)
        self.finished = journal.find(Finished, site.step)
        self.input = arguments
        self._rule: str | None = None
        is_stage = operation.is_stage
        self._skips_record = is_stage or self.finished is not None
        self._since = time.monotonic()
        first = self.started or self.finished
        # A secret may have been registered since, so an input that matches is not redacted.
        if not (is_stage or (first and first.input == arguments)):
            self.input = secrets.redact(arguments)
        if first:
            journal.expect(site.step, [first.op, first.input], [operation.name, self.input])

    def recorded_outcome(self) -> Json:
        assert self.finished is not None
        if self.finished.cancelled:
            stop_if_cancelled(self._journal, self._site)
        if self.finished.error:
            error = self.finished.error.error()
            error.step = self._site.step
            raise error
        return self.finished.value

    def start(self, call: Call, saved: tuple[Saved, ...] = ()) -> None:
        operation, site, rule = self._operation, self._site, call.verdict.rule
        self._since = time.monotonic()
        if operation.is_read:
            self._rule = rule
        elif not operation.is_stage:
            by = call.grant.by if call.grant.how != "policy" else None
            self.started = Started(
                site.step,
                operation.name,
                self.input,
                rule,
                by,
                call.changes,
                site.use,
                call.grant.unattended,
                saved,
                call.key,
                confined="process" in operation.effects and is_confined(call),
                needs_settling=_cannot_be_checked(call),
            )
            # Commit first: after a crash we must know that this may have run.
            self._journal.append(self.started, sync=not operation.container)

    def succeed(self, result: Json | ValueWithNote) -> Json:
        value, note, parts = (
            astuple(result) if isinstance(result, ValueWithNote) else (result, None, None)
        )
        if self._skips_record:
            return self._as_recorded(value) if self.finished else result
        redact, render = self._secrets.redact, self._operation.view
        if unredacted := self._operation.unredacted_fields:
            value, given = redact(value | dict.fromkeys(unredacted)), value
            for name in unredacted:
                value[name] = given[name]
        else:
            value = redact(value)
        # An effect whose outcome was lost in a crash has no value to show.
        is_shown = self._site.use and value is not None
        view = render(value, self.input) if render and is_shown else None
        if view is not None and view == to_text(value):
            view = None
        if made := self._changes_made():
            note = f"{note}; {made}" if note else made
        self._finish(value, redact(note) if note else None, view, parts and redact(parts))
        return value

    def fail(self, error: RunError) -> RunError:
        """The error as a resumed run will see it."""
        message = f"{error}\n[{made}]" if (made := self._changes_made()) else str(error)
        failure = Failure(error.kind, self._secrets.redact(message))
        if not self._skips_record:
            self._finish(error=failure)
        recorded = failure.error()
        recorded.where, recorded.step, recorded.unwound = error.where, error.step, error.unwound
        if self._operation.is_stage or (self._operation.container and self.started):
            recorded.passed(self._site.step)
        else:
            recorded.step = self._site.step
        return recorded

    def cancel(self, partial: str) -> None:
        """Record that a started effect may have happened, so that it is not silently repeated."""
        operation = self._operation
        if self.started and not operation.container and operation.idempotency != "idempotent":
            message = f"{operation.name} was cancelled, and may have taken effect"
            made = self._changes_made()
            lines = filter(None, [message, partial, made and f"[{made}]"])
            message = self._secrets.redact("\n".join(lines))
            self._finish(error=Failure(Interrupted.kind, message), cancelled=True)

    def _changes_made(self) -> str:
        """Which files its commands changed, for whoever made the call."""
        changed = self._journal.find(Changed, self._site.step)
        return changes_in_words(self._journal.records, changed.step) if changed else ""

    def _as_recorded(self, value: Json) -> Json:
        """A container that is entered again must give the result that was recorded."""
        if value != (recorded := self.recorded_outcome()):
            self._journal.expect(self._site.step, recorded, self._secrets.redact(value))
        return recorded

    def _finish(
        self,
        value: Json = None,
        note: str | None = None,
        view: str | None = None,
        parts: list[Object] | None = None,
        *,
        error: Failure | None = None,
        cancelled: bool = False,
    ) -> None:
        finished = Finished(
            self._site.step,
            self._operation.name,
            None if self.started else self.input,
            self._rule,
            use=self._site.use,
            ms=round((time.monotonic() - self._since) * 1000),
            value=value,
            note=note,
            view=view,
            parts=parts,
            error=error,
            cancelled=cancelled,
        )
        self._journal.append(finished)


def _cannot_be_checked(call: Call) -> bool:
    """Whether only a person could tell if it took effect, were its outcome lost."""
    operation = call.operation
    is_repeatable = operation.container or operation.idempotency == "idempotent" or call.key
    return not (is_repeatable or call.changes)
