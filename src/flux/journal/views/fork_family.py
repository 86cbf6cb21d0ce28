"""The effects that a fork may repeat: those of its ancestors, and of their other forks."""

from collections.abc import Iterator, Sequence

from flux.journal import records as r
from flux.journal.store import Store, skipping_unverified
from flux.journal.views.queries import undone


def standing_effects(
    store: Store, session: str, records: Sequence[r.Record]
) -> list[tuple[str, r.Started]]:
    """Each with its session. Left out is what the fork's own `records` hold, or was undone."""
    opened = records[0]
    if not (isinstance(opened, r.Opened) and (origin := opened.forked_from)):
        return []
    seen = {(each.step, each.at) for each in records if isinstance(each, r.Started)}
    effects = []
    for relative in _family(store, origin):
        if relative == session:
            continue
        for started, stands in _effects(store, relative, origin.run):
            if (started.step, started.at) not in seen:
                seen.add((started.step, started.at))
                if stands:
                    effects.append((relative, started))
    return effects


def _family(store: Store, origin: r.Origin) -> list[str]:
    """The sessions with the same first ancestor, oldest first. A fork keeps its run's number."""
    infos = {info.session: info for info in store.runs() if info.run == origin.run}

    def root_of(session: str) -> str:
        with skipping_unverified():
            while session in infos and (parent := store.opened(session, origin.run).forked_from):
                session = parent.session
        return session

    root = root_of(origin.session)
    since = infos[root].started if root in infos else 0
    later = sorted((i for i in infos.values() if i.started >= since), key=lambda i: i.started)
    return [info.session for info in later if root_of(info.session) == root]


def _effects(store: Store, session: str, first: int) -> Iterator[tuple[r.Started, bool]]:
    """Those of the session from that run on, and whether each still stands."""
    infos = [info for info in store.runs(session) if info.session == session and info.run >= first]
    runs = {info.run: store.records(session, info.run) for info in infos}
    restored = undone(runs.values())
    for info in (info for info in infos if info.mode != "undo"):
        failed = {
            each.step
            for each in runs[info.run]
            if isinstance(each, r.Finished) and each.error and not each.was_interrupted
        }
        for each in runs[info.run]:
            if isinstance(each, r.Started):
                is_undone = restored.get(info.run, {}).keys() & {c.path for c in each.changes}
                # A file effect that fails changes nothing. Any other may have got part of the way.
                yield each, not (is_undone or (each.changes and each.step in failed))
