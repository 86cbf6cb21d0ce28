"""The registered ops of one run. They come from its own records, and no other run sees them."""

from collections.abc import Iterator
from operator import attrgetter
from typing import get_args

from msgspec import convert, to_builtins
from msgspec.structs import replace

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.host.catalogue import Catalogue, Entries
from flux.interpreter.registered import Assembly, Source, source_of
from flux.journal.records import Kept, Lifetime, Opened, Registered
from flux.journal.store import Store
from flux.lang import tree
from flux.lang.diagnostics import InvalidProgram
from flux.lang.entries import flows_of
from flux.settings.file_io import replace_text

_KEY = "%registered"
_lasts = get_args(Lifetime).index


class RunRegistry:
    """A run's registry of ops. Each `install` changes `operations` in place."""

    def __init__(self, run: RunServices, catalogue: Catalogue) -> None:
        self._run, self._catalogue = run, catalogue
        registered = run.journal.opened.registered
        self._entries = {entry.name: entry for entry in registered}
        self.operations = catalogue.with_registered(registered)
        self.installed_at: list[str] = []
        """The steps that have installed an op."""

    @property
    def can_save(self) -> bool:
        return self._catalogue.home is not None

    def check(self, entry: Registered, site: CallSite, *, replaces: bool) -> None:
        source, after = source_of(entry.source, entry.file), self._assembled(entry)
        if problem := after.all_problems.get(entry.name):
            raise InvalidProgram(problem)
        source.refuse((source.flow, fault) for fault in self._clashes(entry, site, replaces))
        source.refuse(self._overreach(source, entry, site, after))
        before = self._assembled().problems
        for name, problem in after.problems.items():
            if name not in before:
                raise InvalidProgram(f"this would break '{name}':\n{problem}")

    def install(self, entry: Registered, site: CallSite) -> None:
        self.operations.update(self._assembled(entry).operations)
        self._entries[entry.name] = entry
        self.installed_at.append(site.step)
        journal = self._run.journal
        # A saved op is noted too, since it takes the place of the session's own of that name.
        if entry.scope != "turn" and journal.find(Kept, site.step) is None:
            journal.append(Kept(site.step, _KEY, to_builtins(entry)))

    def save(self, name: str, source: str) -> None:
        assert self._catalogue.home is not None
        replace_text(self._catalogue.home / "ops" / f"{name}.flux", source)

    def _assembled(self, *more: Registered) -> Assembly:
        entries = self._entries | {entry.name: entry for entry in more}
        return self._catalogue.assembled(tuple(entries.values()))

    def _clashes(self, entry: Registered, site: CallSite, replaces: bool) -> Iterator[str]:
        name, program = entry.name, site.program
        if program and name in flows_of(program, ("op",)):
            yield f"'{name}' is an op of {program.file}; give this op another name"
        for other in self._entries.values():
            if other.name == name and not replaces:
                yield f"'{name}' is already registered ({other.scope}); set replace to replace it"
            elif other.name != name and other.name.lower() == name.lower():
                yield f"'{name}' differs only in letter case from the registered '{other.name}'"

    def _overreach(
        self, source: Source, entry: Registered, site: CallSite, after: Assembly
    ) -> Iterator[tuple[tree.Node, str]]:
        withheld = self._catalogue.fixed.unexposed if site.use else ()
        for call in source.calls:
            other = self._entries.get(call.name) if call.name in after.operations else None
            if other and _lasts(other.scope) < _lasts(entry.scope):
                yield call, f"a {entry.scope} op cannot call '{other.name}', a {other.scope} op"
            for name in (call.name, *sorted(after.reaches.get(call.name, ()))):
                operation = after.operations.get(name) or self._catalogue.operations[name]
                if name in withheld or not self._run.gate.may_offer(site, operation):
                    through = f", and '{call.name}' calls it" * (name != call.name)
                    yield call, f"{name} is not allowed here{through}"
                    break


def of_session(store: Store, session: str) -> Entries:
    """The ops that its runs have registered for it.

    Its last run began with all that there were, so only runs that have gone on since are read.
    """
    runs = store.recent(session)
    if not runs:
        return ()
    records = [record for info in runs for record in store.records(session, info.run)]
    opened = next(record for record in reversed(records) if isinstance(record, Opened))
    kept = sorted(
        (record for record in records if isinstance(record, Kept) and record.key == _KEY),
        key=attrgetter("at"),
    )
    entries = (*opened.registered, *(convert(record.value, Registered) for record in kept))
    latest = {entry.name: entry for entry in entries}.values()
    return tuple(replace(entry, problem=None) for entry in latest if entry.scope == "session")
