"""`checkpoint`: a flow that is run again, unfinished, starts after the last one that it passed."""

from operator import attrgetter

from flux.envelope.site import CallSite
from flux.interpreter.code import Code
from flux.interpreter.compiler import Compiler, sequence
from flux.interpreter.decisions import decide
from flux.journal.journal import Journal
from flux.journal.records import Closed, Decided, Opened
from flux.journal.views.queries import undone
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.regexes import lazy_regex
from flux.values import Json, Object

_START = "checkpoint:start"
_MARK = lazy_regex(r"checkpoint(@\d+|:start)?")


def checkpoint(compiler: Compiler, node: tree.Checkpoint) -> Code:
    name, run = compiler.name("checkpoint", node), compiler.run

    async def mark(env: Env, site: CallSite) -> None:
        if not site.step:  # Only a run's own flow can be started again.
            reached = {"label": node.label, "symbols": run.secrets.redact(dict(env))}
            decide(run.journal, site.at(name), lambda: reached)

    return Code(mark)


def from_checkpoint(compiler: Compiler, body: tree.Block) -> Code:
    """The body of a run's own flow."""
    lines, journal = compiler.lines(body), compiler.run.journal
    positions = {
        node.label: at for at, node in enumerate(body) if isinstance(node, tree.Checkpoint)
    }
    if not positions:
        return sequence(lines)

    async def run(env: Env, site: CallSite) -> Json:
        start = decide(journal, site.at(_START), lambda: _last_passed(journal))
        if start is None:
            return await sequence(lines).run(env, site)
        env.update(start["symbols"])
        return await sequence(lines[positions[start["label"]] :]).run(env, site)

    return Code(run)


def _last_passed(journal: Journal) -> Object | None:
    """The last checkpoint of the last run with this source and inputs, unless done or undone."""
    identity = attrgetter("source", "entry", "inputs")
    undone_runs = undone(journal.other_runs().values())
    for number, (opened, *records) in sorted(journal.other_runs().items(), reverse=True):
        assert isinstance(opened, Opened)
        if number < journal.run and identity(opened) == identity(journal.opened):
            is_done = records and isinstance(records[-1], Closed) and records[-1].status == "done"
            if is_done or number in undone_runs:
                return None
            marks = (r for r in reversed(records) if isinstance(r, Decided))
            if mark := next((r for r in marks if _MARK.fullmatch(r.step)), None):
                passed: Object | None = mark.value
                return passed
    return None
