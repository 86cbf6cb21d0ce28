"""The rules of a project above the workspace, as they read from inside the workspace."""

from collections.abc import Iterator
from pathlib import Path

from flux.envelope.rules import Rule, parse_rule
from flux.regexes import lazy_regex
from flux.system.workspace import work_tree_of

_SPECIAL = lazy_regex(r"[*?\[{}\\]|(?<=,) ")


def folders_above(workspace: Path) -> list[Path]:
    """Those from the workspace's parent up to the top of its repository."""
    top = work_tree_of(str(workspace)) or workspace
    return [folder for folder in workspace.parents if folder.is_relative_to(top)]


def seen_from(workspace: Path, rule: Rule) -> Iterator[Rule]:
    """Rules that restrict the same things as one that was written for a folder above."""
    folder, pattern = rule.paths.workspace, rule.pattern or ""
    patterns = [rule.pattern]
    if pattern == rule.paths.glob and "://" not in pattern:  # It may name paths.
        if "/" in pattern.rstrip("/") and not pattern.startswith(f"{folder}/"):
            anchored = _SPECIAL.sub(r"\\\g<0>", folder.rstrip("/")) + "/" + pattern.lstrip("/")
            patterns = [anchored, pattern] if pattern.startswith("/") else [anchored]
        elif rule.covers_path(str(workspace.relative_to(folder))):
            patterns.append("/**")
    for each in patterns:
        text = f"{rule.op}({each})" if each else rule.op
        yield parse_rule(
            text, rule.decision, rule.origin, caller=rule.caller, workspace=str(workspace)
        )
