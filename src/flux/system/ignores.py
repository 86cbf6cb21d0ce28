"""Git's ignore rules, evaluated without running git.

A rule is asked only about the entry itself. Whoever walks the tree does not enter an ignored
folder, and that is how a rule reaches what lies beneath, as in git.
"""

from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple, Self

from flux.exceptions import RunError
from flux.regexes import re2_options
from flux.system.workspace import Workspace

# Each entry that signals a file of rules, and that file, the weaker first.
RULE_FILES = {".git": ".git/info/exclude", ".gitignore": ".gitignore"}


class Rule(NamedTuple):
    """What one line of an ignore file does to the paths that it matches."""

    ignores: bool
    folders_only: bool


class RuleFile:
    """One ignore file, for the paths under `prefix`. RE2 tries all its rules in one pass."""

    def __init__(self, prefix: str, text: str) -> None:
        import re2
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        self._prefix = prefix
        self._rules: list[Rule] = []
        self._patterns = re2.Set.SearchSet(re2_options())
        for line in text.split("\n"):
            pattern, folders_only = _entry_pattern(line)
            with suppress(ValueError, re2.error):  # Git too passes over a malformed line.
                regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(pattern)
                if ignores is not None:
                    # Without the `$` it would match everything beneath the entry as well.
                    self._patterns.Add(f"(?s:{regex})$")
                    self._rules.append(Rule(ignores, folders_only))
        self._patterns.Compile()

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last rule that matches ignores it, if any does."""
        for index in sorted(self._patterns.Match(path[len(self._prefix) :]) or (), reverse=True):
            rule: Rule = self._rules[index]
            if is_folder or not rule.folders_only:
                return rule.ignores
        return None


def _entry_pattern(line: str) -> tuple[str, bool]:
    """The line as a pattern for a path with no final slash, and whether it is for folders only."""
    line = line.removesuffix("\r")
    folders_only = line.rstrip(" ").endswith("/")
    if folders_only:
        line = line.rstrip(" ")[:-1]
    if line.rstrip(" ").endswith("/**"):
        line = line.rstrip(" ") + "/*"
    return line, folders_only


class Ignores(NamedTuple):
    """The rule files that hold in one folder, the strongest first."""

    files: tuple[RuleFile, ...] = ()

    def entering(self, workspace: Workspace, prefix: str, names: Container[str]) -> Self:
        """The rules that apply inside the folder at `prefix`, whose entries are among `names`."""
        files = self.files
        for name, rule_file in RULE_FILES.items():
            if name in names and (text := _read_rules(workspace, prefix + rule_file)):
                files = (RuleFile(prefix, text), *files)
        return self._replace(files=files)

    def cover(self, path: str, *, is_folder: bool) -> bool:
        for file in self.files:
            if (verdict := file.verdict(path, is_folder)) is not None:
                return verdict
        return False

    def cover_all(self, prefix: str) -> bool:
        """Whether a rule such as `build/*` or `*` ignores a folder by way of its contents."""
        # No rule names a NUL, so only one that takes any name at all matches it.
        return all(self.cover(f"{prefix}\0", is_folder=kind) for kind in (False, True))


def _read_rules(workspace: Workspace, path: str) -> str:
    try:
        return workspace.read(path).decode("utf-8-sig", errors="replace")
    except RunError:
        return ""
