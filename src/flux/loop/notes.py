"""Quotes `AGENTS.md` and the like, with the files that they import by `@path`."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.loop.project_files import at_each_level
from flux.loop.prompt_reads import HOME, is_present, quote
from flux.regexes import lazy_regex
from flux.system.base import Machine

FOLDER_NOTES = ("AGENTS.md", "CLAUDE.md")
_USERS_NOTES = "AGENTS.md"
_PROJECTS_NOTES = (*FOLDER_NOTES, ".flux/context.md")
_LONGEST = 32_000
_DEEPEST_IMPORT = 5
_MOST_IMPORTS = 20
_MOST_IMPORTED = 64_000

_CODE = lazy_regex(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_CODE_SPAN = lazy_regex(r"`[^`\n]*`")
_IMPORT = lazy_regex(r"(?<!\S)@([\w./~+-]*\w)")


async def opening_notes(call: Call, machine: Machine) -> list[str]:
    """The user's notes, and then the project's from the repository's top down."""
    files = [HOME + path for path in call.run.user_files(_USERS_NOTES)]
    paths = at_each_level(machine, _PROJECTS_NOTES)
    files += [path for path in paths if await is_present(call, path)]
    return await quote_notes(call, files)


async def quote_notes(call: Call, files: Iterable[str]) -> list[str]:
    """Each file and then its imports, or a line that says why one is left out."""
    notes = _Notes(call)
    for file in files:
        await notes.add(file)
    return notes.parts


def mentions(text: str, file: str) -> bool:
    """Whether the text quotes that file of notes, or says that it is left out."""
    return f'<file path="{file}">' in text or f"[{file} is left out: " in text


class _Notes:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.parts: list[str] = []
        self._files: set[str] = set()
        self._texts = {""}
        self._imports = self._imported_characters = 0

    async def add(self, file: str, depth: int = 0) -> None:
        if file in self._files:
            return
        self._files.add(file)
        try:
            if depth:
                self._count_import(file, depth)
            text = (await quote(self._call, file)).strip()
        except RunError as error:
            self.parts.append(f"[{file} is left out: {error}]")
            return
        if text in self._texts:
            return
        self._texts.add(text)
        room = min(_LONGEST, _MOST_IMPORTED - self._imported_characters) if depth else _LONGEST
        if len(text) > room:
            text = f"{text[:room]}\n[Cut here, at {room:,} characters.]"
        self._imported_characters += len(text) if depth else 0
        self.parts.append(f'<file path="{file}">\n{text}\n</file>')
        for written, is_whole_line in _imports(text):
            if self._imports > _MOST_IMPORTS:
                break
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), written))
            if path.startswith(HOME) and not file.startswith(HOME):
                path = f"./{path}"  # A folder of the project that is named like the Flux home.
            if written.startswith("~") or (file.startswith(HOME) and not path.startswith(HOME)):
                self.parts.append(f"[{written} is left out: it is out of these notes' reach]")
            elif is_whole_line or await self._exists(path):  # In a sentence, it may be a person.
                await self.add(path, depth + 1)

    async def _exists(self, path: str) -> bool:
        if path.startswith(HOME):
            return bool(self._call.run.user_files(path.removeprefix(HOME)))
        return await is_present(self._call, path)

    def _count_import(self, file: str, depth: int) -> None:
        self._imports += 1
        if depth > _DEEPEST_IMPORT:
            raise RunError(f"imports nest at most {_DEEPEST_IMPORT} deep")
        if self._imports > _MOST_IMPORTS or self._imported_characters >= _MOST_IMPORTED:
            raise RunError(
                f"notes import at most {_MOST_IMPORTS} files and {_MOST_IMPORTED:,} characters"
            )
        if file.startswith(HOME) and not file.lower().endswith(".md"):
            raise RunError("only Markdown files are imported from the Flux home")


def _imports(text: str) -> Iterator[tuple[str, bool]]:
    """Each `@path` outside code, and whether it is all of its line."""
    if "@" in text:
        for line in _CODE_SPAN.sub("code", _CODE.sub("", text)).split("\n"):
            yield from ((found[1], found[0] == line.strip()) for found in _IMPORT.finditer(line))
