"""What the projects in a workspace's outer folders keep from an agent. They only narrow."""

from collections.abc import Iterator
from glob import escape
from os.path import relpath
from pathlib import Path

from msgspec.structs import replace

from flux.envelope.policy import Policy
from flux.envelope.rules import Rule, parse_rule
from flux.settings.config import PROJECT_FILE, read_project, rules_in
from flux.settings.config_file import read_config
from flux.settings.enclosing import folders_above
from flux.system.outer_folders import OuterFolders


def narrowed_by_outer(policy: Policy, home: Path, workspace: Path, outer: OuterFolders) -> Policy:
    """With their `secret_files`, and the added folders' `ask` and `deny` rules on paths."""
    rules: list[Rule] = []
    secret_files = list(policy.secret_files)
    above = folders_above(workspace)
    added = (each for it in map(Path, outer.added) for each in (it, *folders_above(it)))
    for folder in dict.fromkeys([*above, *added]):
        if folder == workspace:
            continue
        project, origin = read_project(home, folder)[0], str(folder / PROJECT_FILE)
        for pattern in project.secret_files or ():
            glob = _anchored(pattern, folder, workspace) if "/" in pattern.rstrip("/") else pattern
            rule = parse_rule(f"read({glob})", "ask", "secret_files", workspace=str(workspace))
            secret_files.append(rule)
        if folder not in above:  # Those are in the policy already.
            for rule in rules_in(project.permissions, origin, folder):
                rules += _within(folder, workspace, rule)
    # The user's own restrictions hold in each of them as they would if Flux were started there.
    user = read_config(file := home / "config.toml")[0]
    for folder in map(Path, filter(None, (outer.repository, *outer.added))):
        for rule in rules_in(user.permissions, str(file), folder):
            if not (rule.pattern or "").startswith("../"):
                rules += _within(folder, workspace, rule)
        for pattern in filter(lambda it: "/" in it.rstrip("/"), user.secret_files or ()):
            text = f"read({_anchored(pattern, folder, workspace)})"
            secret_files.append(parse_rule(text, "ask", "secret_files", workspace=str(workspace)))
    return replace(policy.adding(rules), secret_files=tuple(secret_files))


def _within(folder: Path, workspace: Path, rule: Rule) -> Iterator[Rule]:
    """A restriction on paths, as one that holds in its own project alone."""
    pattern = rule.pattern or ("**" if rule.op in ("read", "write") else None)
    is_on_hosts = rule.op in ("web.fetch", "http.request") or "://" in (pattern or "")
    if pattern and rule.decision != "allow" and not is_on_hosts:
        is_on_commands = rule.paths.glob == "**" != pattern
        if not is_on_commands:
            text = f"{rule.op}({_anchored(rule.paths.glob, folder, workspace)})"
            yield parse_rule(
                text, rule.decision, rule.origin, caller=rule.caller, workspace=str(workspace)
            )


def _anchored(glob: str, folder: Path, workspace: Path) -> str:
    """A glob that was written for that folder, as it reads from the workspace."""
    if glob.startswith(f"{folder}/"):
        glob = glob.removeprefix(str(folder))
    if glob.startswith("../"):
        return _anchored(glob.removeprefix(".."), folder.parent, workspace)
    depth = "" if "/" in glob.rstrip("/") or glob == "**" else "**/"
    return f"{escape(relpath(folder, workspace))}/{depth}{glob.lstrip('/')}"
