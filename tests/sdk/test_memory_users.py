import asyncio

import pytest
from msgspec.structs import replace

from flux import Agent, Flux, GuardrailResult, Runner, VectorMemory, tool
from flux.exceptions import UserError
from flux.host.host import Host
from flux.sdk.hosting import register_agent
from flux.testing import ScriptedModel, call

run = asyncio.run


@pytest.fixture(params=[None, lambda text: [1.0]], ids=["words", "all vectors alike"])
def memory(request):
    memory = VectorMemory(embed=request.param)
    run(memory.store("Any card will do."))
    return memory


def recalled(memory, caller):
    model = ScriptedModel(["Hello."])
    Runner.run_sync(Agent("shop", model=model, memory=memory), "Which card?", caller=caller)
    return sorted((model.requests[0].system_prompt or "").splitlines()[1:])


def in_a_tool(action, caller):
    @tool
    def act() -> str:
        run(action())
        return "done"

    agent = Agent("shop", model=ScriptedModel([call("act"), "Done."]), tools=[act])
    Runner.run_sync(agent, "Go", caller=caller)


def test_what_is_stored_for_one_user_never_reaches_anothers_prompt(memory):
    in_a_tool(lambda: memory.store("Bob's card ends in 4242."), "bob")
    run(memory.for_user("ada").store("Ada's card ends in 1881."))
    assert recalled(memory, "bob") == ["- Any card will do.", "- Bob's card ends in 4242."]
    assert recalled(memory, "ada") == ["- Ada's card ends in 1881.", "- Any card will do."]
    for other in ("eve", "shared", "Bob", None):
        assert recalled(memory, other) == ["- Any card will do."]
    assert [each.content for each in run(memory.search("card"))] == ["Any card will do."]


def test_a_user_clears_only_their_own_and_the_program_none_of_theirs(memory):
    for name in ("ada", "bob"):
        run(memory.for_user(name).store(f"The card of {name}."))
    in_a_tool(memory.clear, "bob")
    assert recalled(memory, "bob") == ["- Any card will do."]
    run(memory.clear())
    assert recalled(memory, "ada") == ["- The card of ada."]


def test_an_entry_with_no_owner_is_refused_once_users_are_served(memory):
    recalled(memory, "bob")
    with pytest.raises(UserError, match="for_user"):
        run(memory.store("Bob's card ends in 4242."))
    run(memory.shared.store("No card fees."))
    assert recalled(memory, "ada") == ["- Any card will do.", "- No card fees."]


def test_a_program_with_one_user_sees_and_clears_what_its_runs_stored(memory):
    in_a_tool(lambda: memory.store("My card is blue."), None)
    run(memory.store("No card fees."))
    assert len(run(memory.search("card"))) == 3
    assert "- My card is blue." not in recalled(memory, "bob")
    run(memory.clear())
    assert recalled(memory, None) == []


@pytest.mark.parametrize("is_served", [False, True])
def test_runs_at_once_and_their_guardrails_each_have_their_own_caller(memory, is_served):
    class Remember:
        guardrail_type = "input"

        async def check(self, text, context):
            await memory.store(text)
            return GuardrailResult(passed=True)

    model = ScriptedModel(["Noted."] * 2)
    agent = Agent("shop", model=model, memory=memory, guardrails=[Remember()])

    async def both():
        async with Host() as host:
            name = register_agent(host, agent)
            await host.prepare()

            async def turn(caller):
                text = f"The card of {caller}."
                if not is_served:
                    return await Runner.run(agent, text, caller=caller)
                options = replace(host.options, agent=name, caller=caller)
                options = await host.screen_input(text, options)
                return await host.start_turn(text, options=options).execute()

            await asyncio.gather(turn("ada"), turn("bob"))

    run(both())
    assert len(model.requests) == 2
    for request in model.requests:
        found = sorted(request.system_prompt.splitlines()[1:])
        assert found == ["- Any card will do.", f"- {request.messages[-1].content}"]


def test_an_approved_call_stores_for_the_runs_caller_and_not_the_approver(memory, tmp_path):
    @tool(needs_approval=True)
    async def keep() -> str:
        await memory.store("Bob's card ends in 4242.")
        return "kept"

    async def approve():
        agent = Agent("shop", model=ScriptedModel([call("keep"), "Done."]), tools=[keep])
        async with Flux(store=tmp_path) as host:
            parked = await Runner.run(agent, "Go", host=host, caller="bob")
            await Runner.resume(agent, parked.session, host=host, caller="boss", approve=True)

    run(approve())
    assert [len(recalled(memory, name)) for name in ("bob", "boss")] == [2, 1]
