"""Finds and reads skills. A skill is text for the prompt, and nothing in it grants anything.

It is named by its folder. A project's hides the user's.
"""

from contextlib import suppress

from msgspec import Struct

from flux.envelope.operation import Call
from flux.exceptions import InvalidValue, RunError
from flux.loop.front_matter import read_front_matter
from flux.loop.prompt_reads import HOME, is_present, quote
from flux.values import Object, suggestion

_FOLDERS = (".flux/skills", ".agents/skills", ".claude/skills")
_FILE = "SKILL.md"
_LONGEST = 64_000


class _Fields(Struct, frozen=True):
    description: str = ""


async def skill_text(call: Call, name: str) -> str:
    """The skill as the prompt has it. Raises `RunError` if it is unknown or broken."""
    files = await _files(call, name)
    if name not in files:
        places = ", ".join((*_FOLDERS, f"{HOME}skills"))
        hint = suggestion(name, files) or f"; a skill is NAME/{_FILE} in one of {places}"
        raise InvalidValue(f"there is no skill '{name}'{hint}")
    file = files[name]
    _, body = await _read(call, file)
    where = (
        "Its folder is outside the workspace, so you cannot read its other files."
        if file.startswith(HOME)
        else f"Its other files, if any, are in {file.removesuffix(_FILE)}."
    )
    return f'<skill name="{name}">\n{where}\n\n{body}\n</skill>'


async def list_skills(call: Call) -> list[Object]:
    """Each has its `description`, or the `error` that turning it on would give."""
    listed = []
    for name, file in sorted((await _files(call)).items()):
        skill: Object = {"name": name, "file": file, "description": None, "error": None}
        try:
            skill["description"], _ = await _read(call, file)
        except RunError as error:
            skill["error"] = str(error)
        listed.append(skill)
    return listed


async def _read(call: Call, file: str) -> tuple[str, str]:
    """Its description and its body."""
    try:
        text = await quote(call, file)
    except RunError as error:
        raise RunError(str(error) if file in str(error) else f"{file}: {error}") from None
    if len(text) > _LONGEST:
        raise InvalidValue(f"{file}:1: a skill has {_LONGEST:,} characters at most")
    fields, body = read_front_matter(text, file, _Fields)
    if not body:
        raise InvalidValue(f"{file}:{len(text.splitlines()) or 1}: the skill has no instructions")
    return " ".join(fields.description.split()), body


async def _files(call: Call, wanted: str | None = None) -> dict[str, str]:
    """By name. A walk passes over a folder that is a link, so the `wanted` one is tried as well."""
    system = call.run.system
    files = {path.split("/")[1]: HOME + path for path in call.run.user_files(f"skills/*/{_FILE}")}
    for folder in reversed(_FOLDERS):
        with suppress(RunError):  # It is not there, or it leads out of the workspace.
            real = (await system.resolve(folder))[-1]
            paths = await system.glob(real, f"/*/{_FILE}", ignored=True)
            names = [path.split("/")[-2] for path in paths]
            if wanted and "/" not in wanted and await is_present(call, f"{real}/{wanted}/{_FILE}"):
                names.append(wanted)
            files |= {name: f"{folder}/{name}/{_FILE}" for name in names}
    return files
