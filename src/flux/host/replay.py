"""Replay: a recorded run is run again offline, from its records, so nothing has an effect.

A replay has no model, no system and no right to append. Where it leaves the record, it diverges.
"""

import re
from collections.abc import Sequence
from typing import NoReturn, cast

import msgspec
from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.envelope.policy import Policy
from flux.exceptions import Divergence, RunError
from flux.host.host import Host
from flux.host.kinds import kind_of
from flux.host.run import Outcome, Run, outcome_of
from flux.journal.journal import Journal
from flux.journal.records import (
    CANCELLED,
    DURING,
    Asked,
    Closed,
    Decided,
    Finished,
    Opened,
    Question,
    Receipt,
    Record,
    Started,
)
from flux.journal.stores.memory import MemoryStore
from flux.journal.views.queries import describe
from flux.journal.views.tool_calls import outside_tool_calls
from flux.loop.agents import UNSEEN
from flux.secrets.registry import Secrets
from flux.settings.config import Config
from flux.system.base import System
from flux.values import Json, excerpt

_SHOWN = 2000
_POSITION = re.compile(r"^.*?:\d+:\d+: ")


async def replay(
    session: str, records: Sequence[Record], secrets: Secrets, run: int = 1
) -> Outcome:
    """The recorded outcome, if running the source again comes to it. Raises `Divergence` if not."""
    journal, again = await rerun(records, secrets)
    last = records[-1]
    if not isinstance(last, Closed):
        return Outcome(session, "failed", error="the record stops short: the run has not ended")
    # A run that parked, or whose place a new message took, has steps that it never came to.
    was_cancelled = journal.find(Decided, CANCELLED) and last.status != "in_doubt"
    if last.status in ("done", "failed", "denied") or was_cancelled:
        if journal.unrecorded:
            raise Divergence.at(journal.unrecorded[0], "nothing", "a step is made here")
        journal.expect("the end", _ending(last), _ending(again))
    return outcome_of(session, run, records)


async def rerun(records: Sequence[Record], secrets: Secrets) -> tuple[Journal, Closed]:
    """Run the source as far as the records go. Raises `Divergence` unless it meets all of them."""
    opened, *rest = records
    assert isinstance(opened, Opened)
    store = MemoryStore()
    lease = store.begin("replay", opened)
    for record in rest:
        lease.append(record, sync=False)
    journal = Journal(store, lease, lambda record: None, replaying=True)
    host = Host(
        opened.workspace,
        system=cast(System, NullSystem()),
        store=store,
        config=Config(Policy(), enable_shell=True),
        caller=opened.caller,
        environ={},
        known_secrets=secrets,
    )
    operations = {key: host.operations.get(key, op) for key, op in _stand_ins(opened).items()}
    options = replace(host.options, catalogue=host.catalogue.only((), operations))
    program, flow = host.program_of(opened, options)
    again = await Run(host, kind_of(opened), options, journal, program, flow, None).interpret()
    # A Python agent's tool is served whole, with any flow or child run inside it.
    for record in outside_tool_calls(records) if opened.agent else records:
        match record:
            case Started() | Finished() | Receipt() | Asked(request=Question()) if (
                record.step not in journal.reached and f"/{DURING}/" not in record.step
            ):
                instead = journal.unrecorded[0] if journal.unrecorded else again.error or "its end"
                now = f"it is not reached; the run comes to {instead}"
                raise Divergence.at(record.step, excerpt(describe(record), _SHOWN), now)
    return journal, again


def _ending(closed: Closed) -> Json:
    """An edit may move the line that an error is on."""
    return [closed.status, closed.result, _POSITION.sub("", closed.error or "")]


class NullSystem:
    def __getattr__(self, name: str) -> NoReturn:
        raise RunError("a replay reaches no system")


def _stand_ins(opened: Opened) -> dict[str, Operation]:
    """The run's catalogue, for the sake of a program's operations and of plugins' tools."""

    async def unreachable(call: Call) -> NoReturn:
        raise RunError("a replay performs nothing")

    return {
        key: Operation(
            name=key.partition("/")[2] or key,
            description="",
            schema=schema,
            effects=frozenset(),
            group=None if key.endswith(UNSEEN) or key in opened.unexposed else "recorded",
            perform=unreachable,
        )
        for key, schema in msgspec.json.decode(opened.catalogue).items()
    }
