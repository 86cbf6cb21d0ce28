"""`batch.run`: a flow's batch of calls, frozen, approved once and run in order like a model's."""

from flux.envelope.batch import Proposal
from flux.envelope.operation import Call, Operation, ValueWithNote, optional, parameters, typed
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue
from flux.journal.records import Failure
from flux.values import Object, count, suggestion


async def carry_out(run: RunServices, site: CallSite, batch: Object) -> Object:
    """Ask for approval of a frozen batch, execute it, and return the report."""
    receipt = await run.batches.approve(site.at("approve_batch"), batch)
    return await run.batches.execute(site.at("execute_batch"), batch, receipt)


async def _run(call: Call) -> Object | ValueWithNote:
    run, site = call.run, call.site
    proposals = [_proposal(site, action) for action in call.arguments["actions"]]
    report = await carry_out(run, site, await run.batches.freeze(site.at("batch"), proposals))
    return report if report["ok"] else ValueWithNote(report, _failure_note(report["actions"]))


def _proposal(site: CallSite, action: Object) -> Proposal:
    name, arguments = action["op"], action.get("input", {})
    operation = site.operations.get(name)
    if operation and not operation.internal:
        return Proposal(name, arguments)
    if operation:
        problem = f"{name} is a stage of the agent loop, and cannot be in a batch"
    else:
        known = (other.name for other in site.operations.values() if not other.internal)
        problem = f"there is no operation '{name}'{suggestion(name, known)}"
    return Proposal(name, arguments, refusal=Failure.of(InvalidValue(problem)))


def _failure_note(actions: list[Object]) -> str:
    done, stop = next((n, action) for n, action in enumerate(actions) if action["status"] != "done")
    outcome = f"{stop['op']} {stop['status']}: {stop['error']}"
    return f"the batch stopped with {done} of {count(len(actions), 'action')} done; {outcome}"


_ACTION = parameters(op=typed("string", "An operation."), input=optional("object", "Its input."))

OPERATIONS = (
    Operation(
        name="batch.run",
        description="Run calls in order as one batch, with one approval. Gives {ok, actions}.",
        schema=parameters(actions=typed("array", "The calls, as {op, input}.", items=_ACTION)),
        returns="object",
        effects=frozenset(),
        model_calls=None,
        container=True,
        perform=_run,
    ),
)
