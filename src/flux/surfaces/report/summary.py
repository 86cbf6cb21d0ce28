"""The report's data. Nothing reaches it but redacted records and redacted diffs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from flux import __version__
from flux.journal import records as r
from flux.journal.views.command_changes import is_of_folder
from flux.journal.views.queries import paid_in_session
from flux.models.prices import Price
from flux.present import summaries, usage
from flux.present.terminal import one_line
from flux.present.timeline import Timeline
from flux.secrets.registry import Secrets
from flux.surfaces.report.changes import Diffs
from flux.surfaces.report.redacting import redacted
from flux.surfaces.report.rows import Row, rows
from flux.values import Object, count

_VALUE_LIMITS = (64_000, 16_000, 4000, 1000)
_ALL_VALUES = 16_000_000


def report(
    session: str,
    stored: Sequence[tuple[str, Sequence[r.Record]]],
    secrets: Secrets,
    prices: Mapping[str, Price],
) -> Object:
    """`stored` has each run's status and records."""
    diffs = Diffs((record for _, records in stored for record in records), secrets)
    runs: list[tuple[Timeline, list[Row]]] = []
    for number, (status, records) in enumerate(stored, 1):
        run = Timeline(number, status, [redacted(record, secrets) for record in records])
        starts = (each for each in records if isinstance(each, r.Started) and each.changes)
        by_step = {secrets.redact(started.step): diffs.of(started) for started in starts}
        for changed in (each for each in records if isinstance(each, r.Changed) and each.changes):
            step = secrets.redact(changed.step)
            by_step[step] = by_step.get(step, "") + diffs.of_command(changed)
        runs.append((run, list(rows(run, by_step, prices))))
    timelines = [run for run, _ in runs]
    calls = list(paid_in_session([run.records for run in timelines]))
    by_model = usage.grouped([(session, call) for call in calls], "model", prices)
    cost = {"Cost": usage.cost_of(usage.summed(calls, prices))} if calls else {}
    return {
        "session": session,
        "title": _title(timelines[0]),
        "statuses": _statuses(timelines),
        "facts": _facts(timelines) | cost,
        "changes": _changes(runs),
        "usage": usage.table(by_model, "model"),
        "limit": _cut([row for _, shown in runs for row in shown]),
        "runs": [
            {"number": run.number, "status": run.status, "title": _title(run), "rows": shown}
            for run, shown in runs
        ],
        "origin": f"Exported by Flux {__version__} on {summaries.moment(r.now_ms())}.",
    }


def _statuses(runs: Sequence[Timeline]) -> list[tuple[str, str]]:
    """Each status with its words. A session is done only if all of its runs are."""
    tally = Counter(run.status for run in runs if run.status != "done")
    share = " in {:,} of {:,} runs" if len(runs) > 1 else ""
    shown = [(status, status + share.format(n, len(runs))) for status, n in tally.items()]
    return shown or [("done", "done")]


def _title(run: Timeline) -> str:
    opened = run.records[0]
    assert isinstance(opened, r.Opened)
    return one_line(" ".join(opened.title.split()), 200)


def _facts(runs: Sequence[Timeline]) -> dict[str, str]:
    records = [record for run in runs for record in run.records]
    opened = [record for record in records if isinstance(record, r.Opened)]
    resumed = [record for record in records if isinstance(record, r.Resumed)]
    start, end = min(record.at for record in records), max(record.at for record in records)
    waited = _waited(records, start)
    locations = (each.remote.url if each.remote else each.workspace for each in opened)
    facts = {
        "Who": _listed([*(each.caller for each in opened), *(each.by for each in resumed)]),
        "Where": _listed([*locations, *(each.workspace for each in resumed)]),
        "Started": summaries.moment(start, "%Y-%m-%d %H:%M:%S %Z"),
        "Duration": summaries.duration(end - start),
        "Waited for people": summaries.duration(waited) if waited else "",
    }
    return {name: fact for name, fact in facts.items() if fact}


def _waited(records: Sequence[r.Record], start: int) -> int:
    """The time since `start` in which anything waited for an answer that came."""
    answers = (each for each in records if isinstance(each, r.Receipt | r.Answered))
    total, reached = 0, start
    for asked, answered in sorted((each.at - each.waited_ms, each.at) for each in answers):
        total += max(0, answered - max(asked, reached))
        reached = max(reached, answered)
    return total


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _changes(runs: Sequence[tuple[Timeline, list[Row]]]) -> list[Object]:
    """Each file that was changed, then each other effect that was begun, with its first step."""
    files: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    others: defaultdict[str, list[str]] = defaultdict(list)
    for run, shown in runs:
        by_commands: defaultdict[str, list[str]] = defaultdict(list)
        for changed in (each for each in run.records if isinstance(each, r.Changed)):
            by_commands[changed.step] += [c.path for c in changed.changes if not is_of_folder(c)]
        for row in shown:
            for path in by_commands.get(row.step, ()):
                ops = run.steps[row.step].ops if row.step in run.steps else ["background"]
                files[path].append((row.id, ops[0]))
            if "effects" in row.tags and (started := run.steps[row.step].started):
                if not started.changes:
                    others[started.op].append(row.id)
                for change in started.changes if row.mark == "✓" else ():
                    files[change.path].append((row.id, started.op))
    return [
        *(
            {"id": steps[0][0], "text": path, "note": _tally(op for _, op in steps)}
            for path, steps in files.items()
        ),
        *(
            {"id": ids[0], "text": op, "note": count(len(ids), "call")}
            for op, ids in others.items()
        ),
    ]


def _tally(ops: Iterable[str]) -> str:
    return ", ".join(op if n == 1 else f"{op}, {n:,} times" for op, n in Counter(ops).items())


def _cut(shown: Sequence[Row]) -> int:
    """Cut the values at the most generous limit that keeps the page quick to open, and give it."""
    sizes = [len(text) for row in shown for text in row.parts.values()]
    fitting = (n for n in _VALUE_LIMITS if sum(min(size, n) for size in sizes) <= _ALL_VALUES)
    limit = next(fitting, _VALUE_LIMITS[-1])
    for row in shown:
        for name, text in row.parts.items():
            if len(text) > limit:
                row.parts[name] = f"{text[:limit]}\n… cut at {limit:,} of {len(text):,} characters"
    return limit
