"""Writes the records of one dispatched call, and redacts whatever goes into them."""

import time

from flux.envelope.operation import Call, Noted, Operation
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.exceptions import RunError
from flux.journal.records import Failure, Finished, Started
from flux.values import Json, Object, to_text


class Step:
    """A container that is entered again after it `finished` already has its records."""

    def __init__(
        self, run: Run, site: Site, operation: Operation, input: Object, finished: Finished | None
    ) -> None:
        self._run, self._site, self._operation, self._input = run, site, operation, input
        self._silent = finished is not None
        self._rule: str | None = None
        self._since = time.monotonic()

    def start(self, call: Call, by: str | None) -> None:
        operation, site = self._operation, self._site
        self._since = time.monotonic()
        if operation.container and operation.internal:
            self._silent = True  # A stage's children say all that there is to say.
        elif operation.is_read:
            self._rule = call.verdict.rule
        else:
            started = Started(
                site.step,
                operation.name,
                self._input,
                call.verdict.rule,
                by,
                call.changes,
                site.use,
            )
            # Commit first: after a crash we must know that this may have run.
            self._run.journal.append(started, sync=not operation.container)

    def succeed(self, result: Json | Noted) -> Json:
        value, note = (result.value, result.note) if isinstance(result, Noted) else (result, None)
        redact, render = self._run.secrets.redact, self._operation.view
        value = redact(value)
        view = render(value, self._input) if render and self._site.use else None
        if view is not None and view == to_text(value):
            view = None
        self._finish(value=value, note=redact(note), view=view)
        return value

    def fail(self, error: RunError) -> RunError:
        """The error as a resumed run will see it."""
        failure = Failure(error.kind, self._run.secrets.redact(str(error)))
        self._finish(error=failure)
        recorded = failure.error()
        recorded.where = error.where
        return recorded

    def _finish(self, **outcome: Json) -> None:
        if self._silent:
            return
        journal, site = self._run.journal, self._site
        journal.append(
            Finished(
                site.step,
                self._operation.name,
                None if site.step in journal.starts else self._input,
                self._rule,
                use=site.use,
                ms=round((time.monotonic() - self._since) * 1000),
                **outcome,
            )
        )
