"""The set-up of a sub-agent: its site, profile and tools, from its role.

What depends on the host or on the policy is a recorded step, since either may differ on resume.
"""

from flux.envelope.operation import Call
from flux.envelope.site import CallSite
from flux.exceptions import ConfigurationError, Denied, InvalidValue
from flux.interpreter.decisions import decide
from flux.loop.history import History
from flux.loop.names import TASK
from flux.loop.resources import shipped
from flux.loop.roles import Role, describe_roles, load_role, reading_step, role_step
from flux.loop.system_prompt import project_notes
from flux.loop.tools import named_tools, on_offer
from flux.models.catalog import MOCK, canonical_name
from flux.models.prices import full_name
from flux.ops.files.read import text_of
from flux.values import Object

_OTHER_NAMES = {
    "Read": ("read", "read_many"),
    "Grep": ("grep",),
    "Glob": ("glob",),
    "Edit": ("edit", "patch"),
    "Write": ("write",),
    "Bash": ("process",),
    "WebFetch": ("web.fetch",),
}
"""What other tools' role files call them."""


async def spawn(call: Call, name: str) -> tuple[CallSite, list[str]]:
    run, site, role = call.run, call.site, await load_role(call, name)
    model = await _model_of(call, role, role.model) if role.model else site.profile.model
    wanted = {"names": role.tools, "where": role.where("tools")}
    offer = await run.dispatcher.dispatch(site.at(_TOOLS.name), _TOOLS, wanted)
    notes = await project_notes(run, site)
    if role.tools is not None:
        site = site.narrowed(offer["tools"])
    parts = [shipped("prompts/subagent.md"), role.instructions, offer["roles"], notes]
    instructions = "\n\n".join(part.strip() for part in parts if part)
    effort = role.effort or site.profile.effort
    site = site.with_profile(model=model, effort=effort, stage=TASK, system_prompt=instructions)
    return site, offer["tools"]


async def _tools(call: Call) -> Object:
    offered = [tool.name for tool in await on_offer(call)]
    if (names := call.arguments.get("names")) is not None:
        ours = [ours for name in names for ours in _OTHER_NAMES.get(name, (name,))]
        named = named_tools(call.site, ours, call.arguments["where"])
        offered = [tool.name for tool in named if tool.name in offered]
    roles = f"The roles for `task`:\n\n{await describe_roles(call)}" if TASK in offered else ""
    return {"tools": offered, "roles": roles}


async def _model_of(call: Call, role: Role, name: str) -> str:
    run, site, where = call.run, call.site, role.where("model")
    history = run.journal.view(History).current()
    parent = decide(run.journal, site.at("parent"), lambda: site.profile.model or history.model)
    provider, _, script = full_name(name).partition("/")
    if provider != full_name(parent or "").partition("/")[0]:
        raise InvalidValue(
            f"{where}: a sub-agent stays with its parent's provider, and '{name}' is not of the"
            f" same one as '{parent or 'no model'}'; name one that is, or write `model: inherit`"
        )
    step, wanted = _MODEL, {"name": name, "where": where}
    if provider == MOCK and script and role.is_the_projects:
        step, wanted = _SCRIPT, wanted | {"path": script}
    return str(await run.dispatcher.dispatch(site.at(step.name), step, wanted))


async def _model(call: Call) -> str:
    return _checked_model(call, canonical_name(call.arguments["name"]))


async def _script(call: Call) -> str:
    """The host opens a script itself, so a project's is first read as any of its files is."""
    if call.run.journal.opened.remote:
        raise Denied(f"{call.arguments['where']}: a remote project's role cannot name a script")
    await text_of(call, call.arguments["path"])
    root = (await call.run.system.describe()).workspace
    return _checked_model(call, f"{MOCK}/{root}/{call.path()}")


def _checked_model(call: Call, name: str) -> str:
    try:
        call.run.model(name)
    except ConfigurationError as error:
        raise InvalidValue(f"{call.arguments['where']}: {error}") from None
    return name


_TOOLS = role_step("tools", _tools)
_MODEL = role_step("model", _model)
_SCRIPT = reading_step("model", _script)
