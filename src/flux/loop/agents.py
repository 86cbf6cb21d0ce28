"""The rounds of a turn whose agents a Python program supplies.

The program's code is reached only as operations, listed in the catalogue as `AGENT/NAME`: each
agent's model, its tools, its handoffs and the review of its answer. So every callback's result is
recorded, and a replay needs none of them.

Calls run one by one, and a failure skips nothing. Those from the first that asks form a batch.
"""

from msgspec import convert, to_builtins
from msgspec.structs import replace

from flux.envelope.batch import Proposal
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import UserError
from flux.interpreter.decisions import decide
from flux.journal.records import MODEL_CALL, Failure, Finished, Frozen, Started, Told
from flux.loop.round import Step, asks, place_of, proposals_of, run_now
from flux.values import Object

REVIEW = "answer.review"
"""Given `text`, it gives what to tell the model if that needs repair. `last` forbids a repair."""

HANDOFFS = "handoffs"
"""The group of the tools that give the next `agent`, and may give the `messages` that it sees."""

UNSEEN = (f"/{MODEL_CALL}", f"/{REVIEW}")


async def play_agents(run: RunServices, start: CallSite, state: Object) -> Step:
    """Until an answer passes its review, or a batch needs approval."""
    site, state = _switch_agent(run, start, state)
    while True:
        if state.get("chosen"):
            site, state = _switch_agent(run, start, await _hand_over(run, site, state))
        state = state | {"round": state["round"] + 1}
        here = site.at(f"round:{state['round']}")
        about = {key: state[key] for key in ("agent", "thread", "round")}
        reply = await run.dispatcher.dispatch(here.at("model"), site.operations[MODEL_CALL], about)
        if not reply["calls"]:
            if await _passes(run, here, reply["text"], state):
                return {"kind": "chat", "state": state, "text": reply["text"]}
            state["repaired"] = True
            continue
        work = proposals_of(run, here, reply, state)
        if chosen := [proposal for proposal in work if proposal.op in state[HANDOFFS]]:
            state["chosen"] = to_builtins(chosen)
            work = [proposal for proposal in work if proposal.op not in state[HANDOFFS]]
        for index, proposal in enumerate(work):
            if await _starts_batch(run, here, proposal):
                batch = await run.batches.freeze(here.at("batch"), work[index:], independent=True)
                return {"kind": "batch", "state": state, "batch": batch}
            await run_now(run, here, proposal)


def _switch_agent(run: RunServices, site: CallSite, state: Object) -> tuple[CallSite, Object]:
    """The site where names mean the current agent's operations, and the state with its tools."""
    keys = ((*key.partition("/"), operation) for key, operation in run.catalogue.items())
    own = {name: op for agent, _, name, op in keys if name and agent == state["agent"]}
    if not own:
        raise UserError(f"the run has come to the agent '{state['agent']}', which is missing")
    handoffs = decide(
        run.journal,
        site.at(f"agent:{state['round']}"),
        lambda: [name for name, operation in own.items() if operation.group == HANDOFFS],
    )
    return replace(site, operations=own), state | {HANDOFFS: handoffs}


async def _starts_batch(run: RunServices, site: CallSite, proposal: Proposal) -> bool:
    """The policy may differ on resume, so it decides only where the journal does not."""
    find, step = run.journal.find, place_of(site, proposal).step
    if find(Started, step) or find(Finished, step):
        return False
    return bool(find(Frozen, site.at("batch").step)) or await asks(run, site, proposal)


async def _hand_over(run: RunServices, site: CallSite, state: Object) -> Object:
    """After the reply's other calls. The first handoff that succeeds is the only one."""
    here, handed = site.at(f"round:{state['round']}"), None
    for proposal in convert(state["chosen"], list[Proposal]):
        if handed:
            late = Failure("skipped", f"not run: the conversation has gone to {handed['target']}")
            proposal = replace(proposal, refusal=late)
        handed = await run_now(run, here, proposal) or handed
    if handed and "messages" in handed:
        _tell(run, Told(here.at("filtered").step, state["thread"], handed["messages"], True))
    return state | {"chosen": [], "agent": handed["agent"] if handed else state["agent"]}


async def _passes(run: RunServices, site: CallSite, text: str, state: Object) -> bool:
    asked = {"text": text, "last": state.get("repaired", False)}
    repair = await run.dispatcher.dispatch(site.at("review"), site.operations[REVIEW], asked)
    if repair:
        message = {"role": "user", "content": repair}
        _tell(run, Told(site.at("repair").step, state["thread"], [message]))
    return not repair


def _tell(run: RunServices, told: Told) -> None:
    if run.journal.find(Told, told.step) is None:
        run.journal.append(told)
