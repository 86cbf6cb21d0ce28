"""Finds and reads the prompts that a user starts with `/NAME`: command files, and skills."""

from posixpath import basename

from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.loop.project_files import files_under, project_folders
from flux.loop.prompt_reads import HOME, is_present, quote
from flux.loop.skills import framed, read_instructions, skill_files
from flux.values import Object

_FOLDERS = (".flux/commands", ".claude/commands")
_LONGEST_ATTACHMENT = 64_000


async def list_commands(call: Call) -> Object:
    """The `about` and `argument` of each, by name."""
    listed = {}
    for name, file in sorted((await _files(call)).items()):
        try:
            fields, body = await read_instructions(call, file)
            about, argument = fields.description or body.splitlines()[0], fields.argument_hint
        except RunError as error:
            about, argument = f"(broken: {error})", ""
        listed[name] = {"about": about, "argument": argument}
    return listed


async def read_command(call: Call, name: str) -> str | None:
    """Its body, or None if there is no such command."""
    files = await _files(call, name)
    if name not in files and len(full := [key for key in files if key.endswith(f":{name}")]) == 1:
        name = full[0]
    if (file := files.get(name)) is None:
        return None
    _, body = await read_instructions(call, file)
    return framed(name, file, body) if basename(file) == "SKILL.md" else body


async def attachments(call: Call, paths: list[str]) -> list[str]:
    """The text of each file, or why it is left out. A word that names no file gives nothing."""
    quoted = []
    for path in paths:
        if path.startswith(HOME) or not await is_present(call, path):
            continue
        try:
            text = await quote(call, path)
        except RunError as error:
            quoted.append(f"[{path} is left out: {error}]")
            continue
        if len(text) > _LONGEST_ATTACHMENT:
            text = f"{text[:_LONGEST_ATTACHMENT]}\n[Cut at {_LONGEST_ATTACHMENT:,} characters.]"
        quoted.append(f'<file path="{path}">\n{text}\n</file>')
    return quoted


async def _files(call: Call, wanted: str | None = None) -> dict[str, str]:
    """A project's hides the user's, and then a command hides a skill."""
    skills = await skill_files(call, wanted)
    users = call.run.user_files("commands/**/*.md")
    files = skills | {_name(path.removeprefix("commands/")): HOME + path for path in users}
    files |= {name: file for name, file in skills.items() if not file.startswith(HOME)}
    for folder in await project_folders(call, _FOLDERS):
        paths = await files_under(call, folder, "*.md")
        files |= {_name(path): f"{folder}/{path}" for path in paths}
    return {name: file for name, file in files.items() if basename(file) != "README.md"}


def _name(path: str) -> str:
    return path.removesuffix(".md").replace("/", ":")
