"""The set-up of a sub-agent: its site, profile and tools, from its role.

What depends on the host or on the policy is a recorded step, since either may differ on resume.
"""

import logging
from functools import partial

from flux.envelope.operation import Call
from flux.envelope.site import CallSite
from flux.exceptions import ConfigurationError, Denied, InvalidValue
from flux.interpreter.decisions import decide
from flux.journal.journal import Journal
from flux.loop.history import History
from flux.loop.names import TASK
from flux.loop.resources import shipped
from flux.loop.role_tools import allowed_tools, disallowed_tools
from flux.loop.roles import Role, describe_roles, load_role, reading_step, role_step
from flux.loop.system_prompt import describe_place, project_notes
from flux.loop.tools import on_offer
from flux.models.catalog import ALIASES, MOCK, canonical_name
from flux.models.prices import full_name
from flux.ops.files.read import text_of
from flux.values import Object, excerpt, suggestion

_log = logging.getLogger("flux")
_MISSPELLING = 0.75
"""How like one of ours a tool's name must be for a hint. `TodoWrite` does not mean `write`."""


async def spawn(call: Call, name: str) -> tuple[CallSite, list[str]]:
    run, site, role = call.run, call.site, await load_role(call, name)
    model = await _model_of(call, role, role.model) if role.model else site.profile.model
    wanted = {"names": role.tools, "where": role.where("tools")}
    step = role_step("tools", partial(_tools, role))
    offer = await run.dispatcher.dispatch(site.at(step.name), step, wanted)
    notes = await project_notes(run, site)
    if role.tools is not None or role.disallowed_tools:
        site = site.narrowed(offer["tools"])
    place = offer.get("place")  # Runs of 0.1.0 recorded none.
    parts = [shipped("prompts/subagent.md"), role.instructions, place, offer["roles"], notes]
    instructions = "\n\n".join(part.strip() for part in parts if part)
    effort = role.effort or site.profile.effort
    site = site.with_profile(model=model, effort=effort, stage=TASK, system_prompt=instructions)
    return site, offer["tools"]


async def _tools(role: Role, call: Call) -> Object:
    tools = [operation for operation in call.site.operations.values() if operation.group]
    ruled_out = disallowed_tools(tools, role.disallowed_tools or ())
    offered = [tool.name for tool in await on_offer(call) if tool.name not in ruled_out]
    if role.tools is not None:
        named, lacking = allowed_tools(tools, role.tools)
        offered = [tool.name for tool in named if tool.name in offered]
        where, warned = role.where("tools"), call.run.journal.view(_warned)
        if lacking and where not in warned:
            warned.add(where)
            known = [tool.name for tool in tools]
            hint = "" if lacking[1:] else suggestion(lacking[0], known, _MISSPELLING)
            names = ", ".join(map(excerpt, lacking))
            _log.warning(
                "warning: %s: left out, as Flux has no such tool: %s%s", where, names, hint
            )
    roles = f"The roles for `task`:\n\n{await describe_roles(call)}" if TASK in offered else ""
    place = describe_place(await call.run.system.describe())
    return {"tools": offered, "roles": roles, "place": place}


def _warned(journal: Journal) -> set[str]:
    """The roles whose missing tools this run has reported."""
    return set()


async def _model_of(call: Call, role: Role, name: str) -> str | None:
    run, site, where = call.run, call.site, role.where("model")
    history = run.journal.view(History).current()
    parent = decide(run.journal, site.at("parent"), lambda: site.profile.model or history.model)
    name = name.lower() if name.lower() in ALIASES else name
    provider, _, script = full_name(name).partition("/")
    if provider != full_name(parent or "").partition("/")[0]:
        if name in ALIASES:
            return site.profile.model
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


_MODEL = role_step("model", _model)
_SCRIPT = reading_step("model", _script)
