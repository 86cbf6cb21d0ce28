"""The mock's survey of a workspace: it lists files, reads some, and reports.

Every claim rests on a result. A listing that failed is reported as such, never as an empty one.
"""

import json
import re
import tomllib
from collections.abc import Iterator

from flux.models.mock.task import Call, Listing, Task, file_text
from flux.values import Json

_MANIFESTS = ("pyproject.toml", "package.json", "Cargo.toml", "go.mod")

_NAME_KEYS = {
    "pyproject.toml": ("project.name", "tool.poetry.name"),
    "package.json": ("name",),
    "Cargo.toml": ("package.name",),
}
_CODE_BLOCK = re.compile(r"^```.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_BADGE_OR_TAG = re.compile(r"\[?!\[.*|<[^>]*>")
_TITLE = re.compile(r"^# +(.+?)[ #]*$|<h1[^>]*>(.+?)</h1>|^ *(\w.*)\n[=*#~-]{3,} *$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)

_EVERYTHING = "*"
_TOP_LEVEL = "/*"
_DESCRIPTIONS = "/{" + ",".join(("README*", "Readme*", "readme*", *_MANIFESTS)) + "}"
_TEST_NAMES = ("test_*.py", "*_test.py", "*_test.go", "*.test.*", "*.spec.*", "*Test.java")
_TESTS = "{" + ",".join(_TEST_NAMES) + "}"
_RUST_TESTS = "**/tests/*.rs"

_FRAMEWORK = re.compile(r"^(?:import|from) (pytest|unittest|hypothesis)\b", re.MULTILINE)
_OPENING_LINES = 60
_TESTS_SAMPLED = 2
_TESTS_NAMED = 30
_NAMES_IN_A_LINE = 12


class Survey:
    def __init__(self, task: Task) -> None:
        self._task = task

    def remaining_calls(self) -> list[Call]:
        calls = [_glob(pattern) for pattern in (_EVERYTHING, _TOP_LEVEL, _DESCRIPTIONS, _TESTS)]
        calls += [_read(path) for path in (*self._descriptions(), *self._sampled_tests())]
        if "Cargo.toml" in self._descriptions():
            calls.append(_glob(_RUST_TESTS))
        return [call for call in calls if self._task.result(call) is None]

    def report(self) -> str:
        sections = (self._project(), self._layout(), self._tests())
        return "\n\n".join("\n".join(lines) for lines in sections)

    def _project(self) -> Iterator[str]:
        if self._listing(_DESCRIPTIONS) is None:
            yield f"Project: {self._failure(_DESCRIPTIONS)}"
        elif paths := self._descriptions():
            yield "Project: " + " ".join(self._name_in(path) for path in paths)
        else:
            yield (
                f"Project: I found no README and no manifest ({', '.join(_MANIFESTS)}) "
                "at the top level, so I cannot name it."
            )

    def _name_in(self, path: str) -> str:
        text = self._text(path)
        if text is None:
            return f"I could not read {path}."
        if path in _MANIFESTS:
            if name := _manifest_name(path, text):
                return f'{path} names it "{name}".'
        elif title := _readme_title(text):
            return f'{path} is titled "{title}".'
        return f"I found no name in {path}."

    def _layout(self) -> Iterator[str]:
        files = self._listing(_EVERYTHING)
        if files is None:
            yield f"Layout: {self._failure(_EVERYTHING)}"
            return
        yield f"Layout: I found {_files(files.total)}."
        if (top := self._listing(_TOP_LEVEL)) and top.total:
            names = top.paths[:_NAMES_IN_A_LINE]
            more = f" and {top.total - len(names)} more" if top.total > len(names) else ""
            yield f"- At the top level, {_files(top.total)}: {', '.join(names)}{more}"
        folders = [item for item in files.by_folder().most_common() if item[0] != "./"]
        for folder, count in folders[:_NAMES_IN_A_LINE]:
            yield f"- {folder} has {_files(count)}"
        if len(folders) > _NAMES_IN_A_LINE:
            yield "- and more folders, none larger than these"

    def _tests(self) -> Iterator[str]:
        tests = self._listing(_TESTS)
        if tests is None:
            yield f"Tests: {self._failure(_TESTS)}"
            return
        yield f"Tests: I found {_files(tests.total)} named like a test ({', '.join(_TEST_NAMES)})."
        yield from _bullets(tests)
        if tests.total > _TESTS_NAMED and (folders := tests.by_folder()):
            largest = folders.most_common(_NAMES_IN_A_LINE)
            yield "Most are in: " + ", ".join(f"{name} ({count})" for name, count in largest)
        for path in self._sampled_tests():
            if frameworks := sorted(set(_FRAMEWORK.findall(self._text(path) or ""))):
                yield f"{path} imports {' and '.join(frameworks)}."
        if rust := self._listing(_RUST_TESTS):
            yield f"I found {_files(rust.total)} of Rust directly in a tests/ folder."
            yield from _bullets(rust)
        yield "I ran no tests, and did not look for any inside other files."

    def _descriptions(self) -> list[str]:
        """The top level's plainest README, and its manifests."""
        listing = self._listing(_DESCRIPTIONS)
        paths = [path for path in listing.paths if "/" not in path] if listing else []
        readmes = sorted((path for path in paths if path not in _MANIFESTS), key=len)
        return readmes[:1] + [path for path in paths if path in _MANIFESTS]

    def _sampled_tests(self) -> list[str]:
        tests = self._listing(_TESTS)
        paths = tests.paths if tests else []
        return [path for path in paths if path.endswith(".py")][:_TESTS_SAMPLED]

    def _listing(self, pattern: str) -> Listing | None:
        result = self._task.result(_glob(pattern))
        return Listing.parse(result.text) if result and not result.failed else None

    def _text(self, path: str) -> str | None:
        result = self._task.result(_read(path))
        return file_text(result.text) if result and not result.failed else None

    def _failure(self, pattern: str) -> str:
        result = self._task.result(_glob(pattern))
        said = f" The result said: {result.text[:300]}" if result else ""
        return f"I could not list the files.{said}"


def _glob(pattern: str) -> Call:
    return Call("glob", {"pattern": pattern})


def _read(path: str) -> Call:
    # A manifest parses only when it is whole.
    return Call("read", {"path": path} | ({} if path in _MANIFESTS else {"limit": _OPENING_LINES}))


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count or 'no'} files"


def _bullets(listing: Listing) -> Iterator[str]:
    shown = listing.paths[:_TESTS_NAMED]
    for path in shown:
        yield f"- {path}"
    if listing.total > len(shown):
        yield f"- and {listing.total - len(shown)} more"


def _manifest_name(manifest: str, text: str) -> str | None:
    if manifest == "go.mod":
        module = re.search(r'^module\s+"?([^\s"]+)', text, re.MULTILINE)
        return module[1] if module else None
    try:
        document = json.loads(text) if manifest.endswith(".json") else tomllib.loads(text)
    except (ValueError, RecursionError):
        return None
    names = (_lookup(document, key) for key in _NAME_KEYS[manifest])
    return next((name for name in names if name and isinstance(name, str)), None)


def _readme_title(text: str) -> str | None:
    heading = _TITLE.search(_CODE_BLOCK.sub("", _FRONT_MATTER.sub("", text)))
    if heading is None:
        return None
    return _BADGE_OR_TAG.sub("", heading[1] or heading[2] or heading[3]).strip() or None


def _lookup(value: Json, dotted_key: str) -> Json:
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
