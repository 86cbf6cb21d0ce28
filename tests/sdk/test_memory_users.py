import asyncio

import pytest

from flux import Agent, Runner, VectorMemory, tool
from flux.exceptions import UserError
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
