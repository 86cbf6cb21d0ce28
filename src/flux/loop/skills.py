"""Finds and reads skills. A skill is text for the prompt, and nothing in it grants anything.

It is named by its folder. A project's hides the user's.
"""

from functools import lru_cache
from glob import escape
from posixpath import normpath

from msgspec import Struct

from flux.envelope.operation import Call
from flux.exceptions import Denied, InvalidValue, RunError
from flux.loop.front_matter import read_front_matter
from flux.loop.project_files import files_under, project_folders
from flux.loop.prompt_reads import HOME, is_present, quote
from flux.values import Object, suggestion

_FOLDERS = (".flux/skills", ".agents/skills", ".claude/skills")
_FILE = "SKILL.md"
_LONGEST_IN_PROMPT = 64_000
_LONGEST_DESCRIPTION = 1024
_ROOM_FOR_DESCRIPTIONS = 12_000
_SHORTEST_DESCRIPTION = 60


class Fields(Struct, frozen=True, rename="kebab"):
    """The front matter of a skill or a command."""

    description: str = ""
    argument_hint: str = ""
    disable_model_invocation: bool = False


async def skill_text(call: Call, name: str) -> str:
    """The skill as the prompt has it. Raises `RunError` if it is unknown or broken."""
    file = await _file_of(call, name)
    _, body = await read_instructions(call, file)
    if len(body) > _LONGEST_IN_PROMPT:
        raise InvalidValue(
            f"{file}:1: a skill in the system prompt has {_LONGEST_IN_PROMPT:,} characters at most;"
            " without --skill, the model loads it when it needs it"
        )
    return framed(name, file, body)


def framed(name: str, file: str, body: str) -> str:
    """A skill's body, with where its other files are."""
    where = (
        "read_skill gives its other files, if any."
        if file.startswith(HOME)
        else f"Its other files, if any, are in {file.removesuffix(_FILE)}."
    )
    return f'<skill name="{name}">\n{where}\n\n{body}\n</skill>'


async def load_skill(call: Call) -> str:
    """Performs `read_skill`."""
    name, other = call.arguments["skill"], normpath(call.arguments.get("file") or _FILE)
    file = await _file_of(call, name)
    fields, body = await read_instructions(call, file)
    if other != _FILE:
        return await _other_file(call, file.removesuffix(_FILE), other)
    if fields.disable_model_invocation:
        raise Denied(f"only the user starts the skill '{name}', with /{name}")
    return framed(name, file, body)


async def describe_skills(call: Call, enabled: list[str]) -> list[str]:
    """A line for each skill that the model may load. The more there are, the shorter each is."""
    described = {}
    for name, file in sorted((await skill_files(call)).items()):
        try:
            fields, _ = await read_instructions(call, file)
        except RunError:
            continue  # `flux context` says why.
        if name not in enabled and not fields.disable_model_invocation:
            described[name] = " ".join(fields.description.split())
    share = _ROOM_FOR_DESCRIPTIONS // (len(described) or 1)
    room = min(_LONGEST_DESCRIPTION, max(_SHORTEST_DESCRIPTION, share))
    return [f"- `{name}`: {about[:room]}".rstrip(": ") for name, about in described.items()]


async def list_skills(call: Call) -> list[Object]:
    """Each has its `description`, or the `error` that loading it would give."""
    listed = []
    for name, file in sorted((await skill_files(call)).items()):
        skill: Object = {"name": name, "file": file, "description": None, "error": None}
        try:
            fields, _ = await read_instructions(call, file)
            skill["description"] = " ".join(fields.description.split())
        except RunError as error:
            skill["error"] = str(error)
        listed.append(skill)
    return listed


async def read_instructions(call: Call, file: str) -> tuple[Fields, str]:
    """The front matter and the body of a skill or a command."""
    try:
        text = await quote(call, file)
    except RunError as error:
        raise RunError(str(error) if file in str(error) else f"{file}: {error}") from None
    return _parsed(file, text)


@lru_cache(maxsize=256)
def _parsed(file: str, text: str) -> tuple[Fields, str]:
    """Every turn reads every skill before its first request, and YAML is slow to parse."""
    fields, body = read_front_matter(text, file, Fields)
    if not body:
        kind = "skill" if file.endswith(_FILE) else "command"
        raise InvalidValue(f"{file}:{len(text.splitlines()) or 1}: the {kind} has no instructions")
    return fields, body


async def skill_files(call: Call, wanted: str | None = None) -> dict[str, str]:
    """By name. A walk passes over a folder that is a link, so the `wanted` one is tried as well."""
    files = {path.split("/")[1]: HOME + path for path in call.run.user_files(f"skills/*/{_FILE}")}
    for folder in await project_folders(call, _FOLDERS):
        names = [path.split("/")[-2] for path in await files_under(call, folder, f"/*/{_FILE}")]
        if wanted and wanted not in names and await _is_linked(call, folder, wanted):
            names.append(wanted)
        files |= {name: f"{folder}/{name}/{_FILE}" for name in names}
    return files


async def _is_linked(call: Call, folder: str, name: str) -> bool:
    try:
        real = (await call.run.system.resolve(folder))[-1]
    except RunError:  # It leads out of the workspace.
        return False
    return "/" not in name and await is_present(call, f"{real}/{name}/{_FILE}")


async def _file_of(call: Call, name: str) -> str:
    files = await skill_files(call, name)
    if name not in files:
        places = ", ".join((*_FOLDERS, f"{HOME}skills"))
        hint = suggestion(name, files) or f"; a skill is NAME/{_FILE} in one of {places}"
        raise InvalidValue(f"there is no skill '{name}'{hint}")
    return files[name]


async def _other_file(call: Call, folder: str, path: str) -> str:
    if path.startswith(("/", ".")) or "/." in path or call.run.gate.policy.is_secret_file(path):
        raise Denied(f"{path} is hidden, secret or outside the skill's folder")
    file = folder + path
    if file.startswith(HOME) and not call.run.user_files(escape(file.removeprefix(HOME))):
        raise InvalidValue(f"the skill has no file {path}")
    return await quote(call, file)
