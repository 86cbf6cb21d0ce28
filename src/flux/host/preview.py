"""A preview of a turn's instructions and skills, made by a run that no store keeps."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.exceptions import RunError, UserError
from flux.host.host import Host
from flux.host.kinds import Turn
from flux.lang.entries import entry_of
from flux.loop.skills import list_skills, skill_text
from flux.loop.stages import internal_step
from flux.loop.system_prompt import instructions_for
from flux.settings.config import Config
from flux.values import Json, Object

_STAGE = "context.preview"


async def preview(host: Host, skills: Sequence[str]) -> Object:
    """The `instructions` of a new session's first turn, and all the `skills` that there are."""

    async def look(call: Call) -> Object:
        instructions = await instructions_for(call.run, call.site)
        return {"instructions": instructions, "skills": await list_skills(call)}

    return dict(await run_unrecorded(host, skills, look))


async def check_skills(host: Host, skills: Sequence[str]) -> None:
    """Raises `UserError` for one that is unknown or broken."""

    async def read(call: Call) -> None:
        for name in skills:
            await skill_text(call, name)

    await run_unrecorded(host, skills, read)


async def run_unrecorded(
    host: Host, skills: Sequence[str], perform: Callable[[Call], Awaitable[Json]]
) -> Json:
    """What `perform` gives as the only step of a turn. Raises `UserError` if it fails."""

    async def attempt(call: Call) -> Object:
        try:
            return {"value": await perform(call)}
        except RunError as error:  # Left to fail the run, it would be put down to the flow below.
            return {"error": str(error)}

    step = internal_step(_STAGE, "Look at what a turn would be given.", attempt)
    catalogue = host.catalogue.with_operations({_STAGE: replace(step, container=True)})
    options = replace(host.options, catalogue=catalogue, listener=lambda event: None)
    in_memory = Host(
        host.workspace,
        system=host.system,
        config=Config(host.policy),
        environ={},
        remote=host.remote,
        user_files=host.user_files,
        known_secrets=host.secrets,
    )
    program = host.load(f"flow preview\n  return {_STAGE}()\n", "preview.flux", options=options)
    flow, inputs = entry_of(program, None, ("flow",)), {"input": "", "skills": list(skills)}
    outcome = await in_memory.start(Turn(), program, flow, inputs, options).execute()
    if problem := outcome.error or outcome.result.get("error"):
        raise UserError(problem)
    return outcome.result["value"]
