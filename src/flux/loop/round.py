"""The round of every agent loop: ask the model, then take its answer or run its calls.

Turns, sub-agents, segments, apps and Python agents differ only in the profile of their site.
"""

from msgspec.structs import astuple, replace

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import Denied, RunError
from flux.journal.records import Failure
from flux.loop.agents import passes_review
from flux.loop.calls import proposals_of, run_call, run_reads_first, run_until_one_asks
from flux.loop.folder_notes import tell_folder_notes
from flux.loop.model_request import may_try_again, request_reply
from flux.loop.repeats import check_repeats
from flux.loop.state import Answer, Batch, Continue, Failed, LoopState, Question, RoundOutcome
from flux.loop.tools import ASK_USER
from flux.loop.user_notes import checks_of
from flux.ops.ai.model_call import ModelReply

_ASK_ALONE = Failure("skipped", "not run: ask one question, in a reply with no other action")


async def run_round(run: RunServices, site: CallSite, state: LoopState) -> RoundOutcome:
    state = replace(state, round=state.round + 1)
    try:
        check_repeats(run, site, state.thread)
        await tell_folder_notes(run, site, state.thread)
        reply = await request_reply(run, site, state)
    except Denied:
        raise
    except RunError as error:
        if may_try_again(run, site, state, error):
            return Continue(replace(state, overflows=state.overflows + 1))
        return Failed(state, error)
    if state.overflows:
        state = replace(state, overflows=0)
    return await (_take_calls if reply.calls else _take_answer)(run, site, state, reply)


async def _take_answer(
    run: RunServices, site: CallSite, state: LoopState, reply: ModelReply
) -> RoundOutcome:
    if site.profile.reviews_answer:
        if await passes_review(run, site, state, reply.text):
            return Answer(state, reply)
        return Continue(replace(state, repaired=True), reply)
    if reply.text.strip() and not reply.incomplete_reason:
        if not state.thread and checks_of(run.journal.opened):
            from flux.loop.answer_checks import checked_answer

            return await checked_answer(run, site, state, reply)
        return Answer(state, reply)
    problem = reply.incomplete_reason or "the model gave an empty reply"
    if state.thread:
        problem = f"{site.profile.stage}: {problem}"
    elif reply.finish_reason == "length":
        problem += "; ask it to go on"
    return Failed(state, RunError(problem))


async def _take_calls(
    run: RunServices, site: CallSite, state: LoopState, reply: ModelReply
) -> RoundOutcome:
    """Run the calls that need not wait, freeze the others, and then put any question."""
    profile, proposals = site.profile, proposals_of(run, site, state, reply)
    if profile.handoffs and (handoffs := [it for it in proposals if it.op in profile.handoffs]):
        state = replace(state, handoff_calls=handoffs)
        proposals = [each for each in proposals if each.op not in profile.handoffs]
    questions = []
    if profile.call_order == "reads first":
        questions = [each for each in proposals if each.op == ASK_USER.name]
        state, waiting = await run_reads_first(run, site, state, proposals)
    else:
        waiting = await run_until_one_asks(run, site, proposals)
    outcome: RoundOutcome = Continue(state, reply)
    if waiting:
        independent = not profile.stop_on_failure
        batch = await run.batches.freeze(site.at("batch"), waiting, independent=independent)
        outcome = Batch(state, reply, batch)
    for proposal in questions:
        if not isinstance(outcome, Continue) and not proposal.refusal:
            proposal = replace(proposal, refusal=_ASK_ALONE)
        if (question := await run_call(run, site, proposal)) and proposal.use:
            outcome = Question(replace(state, asked=list(astuple(proposal.use))), **question)
    return outcome
