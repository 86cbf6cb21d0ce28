"""What a turn's answer must pass: the `check` and `output_schema` among the turn's inputs.

Both are judged here, from the exit code and from the text. Nothing that the model says counts.
"""

import re

import msgspec
from msgspec.structs import replace

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.envelope.validation import check_value
from flux.exceptions import Interrupted, InvalidValue, RunError
from flux.journal.records import Told
from flux.loop.state import Answer, Continue, Failed, LoopState, RoundOutcome
from flux.loop.user_notes import exit_and_output
from flux.ops.ai.model_call import ModelReply
from flux.ops.process.user_command import RUN_LINE, arguments_for
from flux.values import Object, to_json

MOST_ANSWERS = 5
"""How many answers of one turn are checked before it fails."""

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)


async def checked_answer(
    run: RunServices, site: CallSite, state: LoopState, reply: ModelReply
) -> RoundOutcome:
    """The answer if it passes. Otherwise the model is told why not, and goes on."""
    inputs, problem, advice = run.journal.opened.inputs, None, ""
    if command := inputs.get("check"):
        problem = await _run_check(run, site, command)
        advice = "Fix the cause, without weakening the check. It runs again when you stop."
    if not problem and "output_schema" in inputs:
        try:
            reply = replace(reply, text=_as_json(reply.text, inputs["output_schema"]))
        except InvalidValue as error:
            problem, advice = str(error), "Answer again, with only JSON that fits the schema."
    if not problem:
        return Answer(state, reply)
    state = replace(state, failed_checks=state.failed_checks + 1)
    if state.failed_checks >= MOST_ANSWERS:
        summary = problem.partition("\n")[0]
        return Failed(state, RunError(f"after {MOST_ANSWERS} answers, {summary}"))
    if run.journal.find(Told, step := site.step_of("failed_check")) is None:
        message = {"role": "user", "content": f"[Not done: {problem}]\n\n{advice}"}
        run.journal.append(Told(step, state.thread, [message]))
    return Continue(state, reply)


async def _run_check(run: RunServices, site: CallSite, command: str) -> str | None:
    """How it failed, if it did. One that is refused or cannot start ends the turn."""
    here, arguments = site.at("check"), arguments_for(command)
    here = here.with_operations({RUN_LINE.name: RUN_LINE})
    try:
        result = await run.dispatcher.dispatch(here, RUN_LINE, arguments)
    except Interrupted as error:  # It timed out, which the model's change may have caused.
        return f"the check `{command}` failed: {error}"
    if result["exit_code"] == 0:
        return None
    return f"the check `{command}` failed with {exit_and_output(result)}"


def _as_json(text: str, schema: Object) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = msgspec.json.decode(fenced[1] if fenced else text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidValue(f"the answer is not JSON: {error}") from None
    check_value("the answer", schema, value)
    return to_json(value)
