"""Finds and reads the roles of sub-agents. A project's hides the user's, and that a shipped one.

A project's role is read through `System`, under the rules on reading, and grants no authority.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from posixpath import basename
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.exceptions import InvalidValue, RunError
from flux.journal.records import Subject
from flux.loop.front_matter import line_of, read_front_matter
from flux.loop.project_files import files_under, project_folders
from flux.loop.prompt_reads import HOME, quote
from flux.loop.resources import shipped
from flux.loop.stages import internal_step
from flux.ops.files.read import text_of
from flux.values import Json, Object, suggestion

_FOLDERS = (".flux/agents", ".claude/agents")
"""The first that has a name wins."""
_SHIPPED_IN = "prompts/roles"
_SHIPPED = ("planner", "reviewer", "scout", "worker")
_LONGEST = 100_000
_LONGEST_DESCRIPTION = 400


class Fields(Struct, frozen=True):
    description: str
    name: str = ""
    model: str = "inherit"
    tools: str | list[str] | None = None
    disallowed_tools: str | list[str] | None = field(default=None, name="disallowedTools")
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class Role:
    def __init__(self, file: str, source: str) -> None:
        if len(source) > _LONGEST:
            raise InvalidValue(f"{file}:1: a role has {_LONGEST:,} characters at most")
        fields, self.instructions = read_front_matter(source, file, Fields)
        self._file, self._source = file, source
        self.is_the_projects = _is_the_projects(file)
        self.name = fields.name
        self.description, self.effort = " ".join(fields.description.split()), fields.effort
        self.model = None if fields.model.lower() in ("inherit", "") else fields.model
        self.tools, self.disallowed_tools = _words(fields.tools), _words(fields.disallowed_tools)

    def where(self, key: str) -> str:
        return f"{self._file}:{line_of(self._source, key)}"


def _is_the_projects(file: str) -> bool:
    return not file.startswith((HOME, _SHIPPED_IN))


def _words(value: str | list[str] | None) -> list[str] | None:
    listed = ",".join(value) if isinstance(value, list) else value
    return None if listed is None else listed.replace(",", " ").split()


async def load_role(call: Call, name: str) -> Role:
    """In recorded steps, so that a resumed run keeps the role that it began with."""
    dispatch, site = call.run.dispatcher.dispatch, call.site
    found = await dispatch(site.at(_FIND.name), _FIND, {"name": name})
    if (source := found["source"]) is None:
        source = await dispatch(site.at(_READ.name), _READ, {"path": found["file"]})
    return Role(found["file"], source)


async def describe_roles(call: Call) -> str:
    """A line for each role. It makes no step and asks nobody, so its caller records it."""
    try:
        files = await _files(call)
    except RunError as error:
        return f"No role can be used: {error}\n"
    lines = []
    for name, file in sorted(files.items()):
        try:
            said = _description(file, await _source(call, file))
        except RunError as error:
            said = f"(not described: {error})"
        lines.append(f"- `{name}`: {said[:_LONGEST_DESCRIPTION]}\n")
    return "".join(lines)


@lru_cache(maxsize=512)
def _description(file: str, source: str) -> str:
    """Every turn asks for it before its first request, and YAML is slow to parse."""
    return Role(file, source).description


async def _files(call: Call) -> dict[str, str]:
    """The file of each role, by name."""
    files = [f"{_SHIPPED_IN}/{name}.md" for name in _SHIPPED]
    files += [HOME + path for path in call.run.user_files("agents/*.md")]
    for folder in await project_folders(call, _FOLDERS):
        found = await files_under(call, folder, "*.md")
        files += [f"{folder}/{path}" for path in found if basename(path) != "README.md"]
    return {basename(file).removesuffix(".md"): file for file in files}


async def _source(call: Call, file: str) -> str:
    return shipped(file) if file.startswith(_SHIPPED_IN) else await quote(call, file)


async def _find(call: Call) -> Object:
    """A project's role is given by its path alone, so that reading it can ask."""
    name, files = call.arguments["name"], await _files(call)
    if (file := files.get(name) or await _file_named(call, name, files)) is None:
        hint = suggestion(name, files) or f"; the roles are {', '.join(sorted(files))}"
        raise InvalidValue(f"there is no role '{name}'{hint}")
    source = None if _is_the_projects(file) else await _source(call, file)
    return {"file": file, "source": source}


async def _file_named(call: Call, name: str, files: dict[str, str]) -> str | None:
    """The file whose `name:` is that. Other tools' commands call a role by it."""
    for file in files.values():
        with suppress(RunError):
            if name and Role(file, await _source(call, file)).name == name:
                return file
    return None


def role_step(name: str, perform: Callable[[Call], Awaitable[Json]]) -> Operation:
    """A recorded step in setting a sub-agent up."""
    return internal_step(f"role.{name}", "Set a sub-agent up.", perform)


def reading_step(name: str, perform: Callable[[Call], Awaitable[Json]]) -> Operation:
    """One that is judged as a read of its `path`."""
    return replace(
        role_step(name, perform),
        effects=frozenset({"read"}),
        subjects=lambda arguments: [Subject("read", arguments["path"])],
    )


_FIND = role_step("find", _find)
_READ = reading_step("read", lambda call: text_of(call, call.arguments["path"]))
