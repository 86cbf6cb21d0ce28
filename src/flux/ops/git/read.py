"""The git operations that read. They show no file that `read` could not."""

from collections.abc import Iterator, Sequence

from flux.envelope.operation import Call
from flux.envelope.secret_files import register_file, register_paths
from flux.ops.git.client import Git, literal
from flux.values import count

_COMMITS = 10
# The last commit, the index, and both sides of a conflict.
_VERSIONS = ("HEAD", ":0", ":2", ":3")
# Looking inside a submodule would run git there, under the submodule's own settings.
_SHALLOW = "--ignore-submodules=dirty"
PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", _SHALLOW)


async def status(call: Call) -> str:
    git = await Git.open(call)
    options = ("--branch", "--untracked-files=normal", _SHALLOW)
    # Porcelain names are relative to the top of the work tree, and operations take other ones.
    style = ("-c", "status.relativePaths=true", "-c", "color.status=false")
    return await git.show(*style, "status", "--short", *options, "--", ".")


async def log(call: Call) -> str:
    git = await Git.open(call)
    if not await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
        return "no commits"
    style = ("--no-show-signature", "--no-color", "--no-follow", "--format=%h %as %an: %s")
    limit, scope = call.arguments.get("limit", _COMMITS), ["."] if git.prefix else []
    commits = await git.show("log", *style, f"--max-count={limit}", "--", *scope)
    return commits or "no commit has touched this folder"


async def diff(call: Call) -> str:
    git = await Git.open(call)
    path = await git.name_of(call.path()) if "path" in call.arguments else "."
    staged = ["--cached"] if call.arguments.get("staged") else []
    command = (*PLAIN_DIFF, "--relative", "--find-renames", *staged)
    # All of the workspace is listed, since a file under `path` may have come from elsewhere.
    changes = [
        names
        for names in _changes(await git.query(*command, "--numstat", "-z"))
        if path == "." or any(f"{name}/".startswith(f"{path}/") for name in names)
    ]
    names = {await git.path_of(name): name for change in changes for name in change}
    readable = call.run.gate.readable(call, list(filter(None, names)))
    allowed = {names[each]: each for each in readable}
    withheld = [change for change in changes if not allowed.keys() >= set(change)]
    for change in (change for change in changes if allowed.keys() >= set(change)):
        if any(call.run.gate.policy.is_secret_file(allowed[name]) for name in change):
            await register_paths(
                call.run.system, call.run.secrets, map(allowed.__getitem__, change)
            )
            await _register_secrets(call, git, change)
    parts = []
    if len(withheld) < len(changes):
        excluded = (literal(name, "exclude") for change in withheld for name in change)
        prefixes = ("--src-prefix=a/", "--dst-prefix=b/")
        parts.append(await git.show(*command, *prefixes, "--", literal(path), *excluded))
    if withheld:
        parts.append(f"[left out {count(len(withheld), 'file')} that it is not allowed to read]")
    return "\n".join(filter(None, parts)) or "no changes"


async def _register_secrets(call: Call, git: Git, names: Sequence[str]) -> None:
    """From every version that a patch can quote."""
    for name in names:
        for version in _VERSIONS:
            register_file(call.run.secrets, name, await git.blob(f"{version}:./{name}"))


def _changes(numstat: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each changed file's name, or both names of a renamed one."""
    fields = iter(numstat)
    for field in fields:
        name = field.split("\t", 2)[2]
        yield (name,) if name else (next(fields), next(fields))
