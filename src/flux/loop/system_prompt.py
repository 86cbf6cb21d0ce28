"""The system prompt, gathered in one recorded step. It is text, and grants nothing.

A provider caches a prompt only while its bytes stay the same, so nothing in it follows the work or
the time of day: the repository is described once in a session. The same step records the tools
that a turn starts with.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from posixpath import relpath

from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.journal.journal import Journal
from flux.journal.records import DECLARE, Finished, Record
from flux.loop.arguments import flat_schema
from flux.loop.history import History
from flux.loop.intent import opening_offer
from flux.loop.notes import opening_notes
from flux.loop.resources import shipped
from flux.loop.roles import describe_roles
from flux.loop.skill_tool import READ_SKILL
from flux.loop.skills import describe_skills, skill_text
from flux.loop.stages import internal_step
from flux.loop.tools import on_offer, shown_name
from flux.system.base import Machine
from flux.values import Object

_STEP = ":context"
_MOST_SIGNATURES = 20


async def instructions_for(run: RunServices, site: CallSite) -> str:
    """The run's whole system prompt."""
    context = await _served(run, site)
    parts = (context.get(part) for part in ("agent", "repository", "conditions", "notes", "skills"))
    return "\n".join(filter(None, parts))


async def offer_for(run: RunServices, site: CallSite) -> Object:
    """The `capabilities` and `tools` of a turn's first call. Turns of 0.1.0 recorded none."""
    return dict((await _served(run, site)).get("offer", {"capabilities": [], "tools": [DECLARE]}))


async def project_notes(run: RunServices, site: CallSite) -> str:
    """The part of it that quotes `AGENTS.md` and the like, which may be empty."""
    return str((await _served(run, site))["notes"])


def recorded_notes(run: RunServices) -> str | None:
    """The notes in a coding agent's system prompt. None in any other run, or before it has one."""
    gathered = run.journal.find(Finished, _STEP) if _is_turn(run) else None
    context = gathered.value if gathered else None
    return str(context["notes"]) if context and "workspace" in context else None


async def _served(run: RunServices, site: CallSite) -> Object:
    """A turn has one context. In a flow, whose arms may race to it, each site has its own."""
    here = replace(site, step=_STEP, use=None) if _is_turn(run) else site.at(_STEP)
    context: Object = await run.dispatcher.dispatch(here, _GATHER, {})
    return context


def _is_turn(run: RunServices) -> bool:
    return run.journal.opened.mode == "turn" and not run.journal.opened.agent


async def _gather(call: Call) -> Object:
    if not _is_turn(call.run):
        return {"notes": await _notes(call, await call.run.system.describe())}
    if call.site.profile.instructions is not None:
        available = await on_offer(call)
        agent, offer = _app_agent(call, available), opening_offer(call, available)
        return {"agent": agent, "notes": "", "conditions": _conditions(), "offer": offer}
    journal, machine = call.run.journal, await call.run.system.describe()
    if (parents := _of_parent(journal)).get("workspace") == machine.workspace:
        return parents
    earlier = _latest(journal.earlier_runs())
    kept, added = earlier.get("enabled", []), journal.opened.inputs.get("skills", [])
    enabled = list(dict.fromkeys([*kept, *added]))
    skills = [await _skill(call, name, is_new=name not in kept) for name in enabled]
    if earlier.get("workspace") == machine.workspace:
        repository = earlier["repository"]
    else:
        repository = await _repository(call, machine.workspace) if machine.in_repository else ""
    available, to_load = await on_offer(call), await describe_skills(call, enabled)
    offer = opening_offer(call, available)
    if (to_load or enabled) and READ_SKILL.name not in offer["tools"]:
        offer["tools"].append(READ_SKILL.name)
    listing = _section("skill_list", ["\n".join(to_load)] if to_load else [])
    return {
        "workspace": machine.workspace,
        "enabled": enabled,
        "agent": await _agent(call, machine, available),
        "repository": repository,
        "notes": await _notes(call, machine),
        "skills": "\n".join(filter(None, [listing, _section("skills", skills)])),
        "conditions": _conditions(
            _modes(call), _confinement(call, machine), *_added_folders(machine)
        ),
        "offer": offer,
    }


def _of_parent(journal: Journal) -> Object:
    """A fork that starts its turn over differs from its parent only in what it was told to."""
    origin = journal.opened.forked_from
    if origin is None or origin.step is not None:
        return {}
    return _latest([journal.store.records(origin.session, origin.run)])


def _latest(runs: Iterable[Sequence[Record]]) -> Object:
    """The context of the first of these runs that has one."""
    steps = (record for records in runs for record in records if isinstance(record, Finished))
    return next((step.value for step in steps if step.step == _STEP and not step.error), {})


def _capabilities(operations: Iterable[Operation]) -> str:
    """With parameters, unless there are many tools: a model may call one that is not on offer."""
    groups: defaultdict[str | None, list[Operation]] = defaultdict(list)
    for operation in operations:
        groups[operation.group].append(operation)

    def describe(tool: Operation) -> str:
        shown = replace(tool, name=shown_name(tool.name))
        if len(groups[tool.group]) > _MOST_SIGNATURES:
            return shown.name
        return replace(shown, schema=flat_schema(tool.schema)).usage

    return "\n".join(f"- `{name}`: {', '.join(map(describe, ops))}" for name, ops in groups.items())


def _app_agent(call: Call, available: Sequence[Operation]) -> str:
    """Its own instructions stand in here of the coding agent's and of the project's notes."""
    capabilities = _capabilities(available) or "There are none."
    rules = shipped("prompts/app_agent.md").format(capabilities=capabilities)
    return f"{call.site.profile.instructions}\n\n{rules}".lstrip()


async def _agent(call: Call, machine: Machine, available: Sequence[Operation]) -> str:
    facts = shipped("prompts/workspace.md").format(
        capabilities=_capabilities(available),
        roles=(await describe_roles(call)).strip(),
        workspace=machine.workspace,
        system=f"{'macOS' if machine.os == 'darwin' else machine.os.title()} ({machine.arch})",
    )
    return f"{shipped('prompts/agent.md')}\n{facts}"


def _conditions(*others: str) -> str:
    """What differs between two runs of the same work, and so is no part of a comparison."""
    return " ".join(["# Conditions\n\nToday is", time.strftime("%Y-%m-%d."), *others]) + "\n"


def _modes(call: Call) -> str:
    """It names the session's first mode, so that it stays the same when the mode changes."""
    first = call.run.journal.view(History).current().first_mode
    return (
        f"The mode is `{first}` until a note says otherwise. In `plan`, changes are refused and the"
        " workspace is read-only: investigate, and propose. In `auto`, edits and sandboxed commands"
        " run unasked."
    )


def _confinement(call: Call, machine: Machine) -> str:
    settings = call.run.settings
    if machine.confines:
        return "Commands run in the remote system's sandbox, which may keep them from the network."
    is_always = settings.confines(assume_yes=call.run.approvals.assume_yes)
    if settings.no_sandbox and not is_always:
        return "Commands run with the user's own rights, in no sandbox."
    which = (
        "Commands"
        if is_always
        else "In `ask`, commands run with the user's own rights, in no sandbox. Otherwise they"
    )
    writable = ", ".join(["the workspace", *settings.sandbox.writable])
    network = "has the network" if settings.sandbox.network else "reaches only approved hosts"
    return (
        f"{which} run in a sandbox, which {network}, hides the home folder and keeps .git"
        f" read-only. They can write only to {writable} and /tmp."
    )


async def _repository(call: Call, workspace: str) -> str:
    from flux.loop.repository import describe_repository

    return shipped("prompts/repository.md").format(state=await describe_repository(call, workspace))


async def _notes(call: Call, machine: Machine) -> str:
    return _section("notes", await opening_notes(call, machine))


def describe_place(machine: Machine) -> str:
    """The folders that a sub-agent can reach. It is empty if there is only the workspace."""
    facts = _added_folders(machine)
    if machine.repository:
        top = relpath(machine.repository, machine.workspace)
        facts.append(f"You can read all of its repository: search with `{top}` as the `path`.")
    return " ".join([f"The workspace is {machine.workspace}.", *facts]) if facts else ""


def _added_folders(machine: Machine) -> list[str]:
    names = ", ".join(f"`{relpath(folder, machine.workspace)}`" for folder in machine.added)
    return [f"You can also work in {names}, as in the workspace."] if names else []


async def _skill(call: Call, name: str, *, is_new: bool) -> str:
    """One that has broken since it was turned on must not fail every later turn."""
    try:
        return await skill_text(call, name)
    except RunError as error:
        if is_new:
            raise
        return f"[The skill {name} is left out: {error}]"


def _section(name: str, parts: list[str]) -> str:
    return shipped(f"prompts/{name}.md").format_map({name: "\n\n".join(parts)}) if parts else ""


_GATHER = internal_step("context.gather", "Gather the system prompt.", _gather)
