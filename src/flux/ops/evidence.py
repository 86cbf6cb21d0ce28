"""The `observe` and `evidence` operations. An observation is stored as the record of its call."""

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.journal.views import queries
from flux.values import Object


async def _observe(call: Call) -> None:
    """The dispatcher records the call's input, which is all there is to do."""


async def _evidence(call: Call) -> list[Object]:
    journal = call.run.journal
    runs = journal.other_runs() | {journal.run: journal.records}
    records = (record for number in sorted(runs) for record in runs[number])
    return queries.evidence(records, call.arguments.get("kind"))


OPERATIONS = (
    Operation(
        name=queries.OBSERVE,
        description="Add an observation to the session's evidence.",
        schema=parameters(
            kind=typed("string", "What to file it under.", minLength=1, maxLength=200),
            data=optional(None, "What was observed."),
        ),
        effects=frozenset(),
        perform=_observe,
    ),
    Operation(
        name="evidence",
        description="Give the session's evidence, in order, as a list of {kind, data}.",
        schema=parameters(kind=optional("string", "Only evidence of this kind.")),
        returns="array",
        effects=frozenset({"read"}),
        perform=_evidence,
    ),
)
