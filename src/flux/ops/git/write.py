"""The git operations that write. No argument becomes an option, and file rules apply to git too."""

from collections.abc import Iterable, Sequence
from typing import Literal

from flux.envelope.operation import Call
from flux.exceptions import Denied, InvalidValue, RunError
from flux.journal.records import Subject
from flux.ops.git.client import Git, literal
from flux.ops.git.read import PLAIN_DIFF
from flux.system.git import is_on
from flux.values import count, excerpt

_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")


async def check(verb: str, call: Call, earlier: Sequence[Call]) -> None:
    """Raises what the operation would before it changes anything."""
    if any(not (each.operation.is_read or each.operation.files) for each in earlier):
        return  # An earlier command may make the repository, the branch or the remote.
    git = await Git.open(call)
    match verb:
        case "stage" if not earlier:
            await _to_stage(call, git, await _pathspecs(call, git))
        case "commit":
            await _check_signing(git)
        case "checkout":
            name = await _branch_name(git, call.arguments["branch"])
            if not call.arguments.get("create"):
                await _branch_ref(git, name)
        case "branch":
            await _branch_name(git, call.arguments["name"])
        case "push":
            await _push_target(call, git)


async def stage(call: Call) -> str:
    git = await Git.open(call)
    paths = await _pathspecs(call, git)
    names = await _to_stage(call, git, paths)
    output = await git.change("add", *_PATHS_ON_STDIN, stdin=_joined(paths))
    return f"staged {count(len(names), 'file')}\n{output}".strip()


async def _to_stage(call: Call, git: Git, paths: Sequence[str]) -> list[str]:
    unstaged = ("--modified", "--others", "--exclude-standard", "--deduplicate")
    names = await git.query("ls-files", "-z", *unstaged, "--", *paths)
    for name in names:
        if name.endswith("/"):
            raise Denied(
                f"'{name}' is a repository of its own, whose settings git would run once it is"
                " staged; stage the other paths by name"
            )
        await _refuse_denied(call, git, "read", name)
    return names


async def unstage(call: Call) -> str:
    git = await Git.open(call)
    paths = await _pathspecs(call, git)
    names = await git.query(*PLAIN_DIFF, "--cached", "--name-only", "-z", "--", *paths)
    output = await git.change("reset", "--quiet", *_PATHS_ON_STDIN, stdin=_joined(paths))
    return f"unstaged {count(len(names), 'file')}\n{output}".strip()


async def _check_signing(git: Git) -> None:
    if is_on(await git.setting("commit.gpgSign", "--type=bool")):
        await git.require_trust("write", "signing needs your key", "commit it yourself")


async def commit(call: Call) -> str:
    git = await Git.open(call)
    await _check_signing(git)
    message = f"{call.arguments['message']}\n\n{call.arguments.get('body', '')}"
    return await git.change("commit", "--cleanup=whitespace", "--file=-", stdin=message.encode())


async def checkout(call: Call) -> str:
    git = await Git.open(call)
    name = await _branch_name(git, call.arguments["branch"])
    switch = ("switch", "--no-guess", "--no-recurse-submodules", "--no-overwrite-ignore")
    if call.arguments.get("create"):
        return await git.change(*switch, "--no-track", "--create", name)
    ref = await _branch_ref(git, name)
    await _check_switch(call, git, ref)
    if ref.startswith("refs/heads/"):
        return await git.change(*switch, "--", name)
    # An upstream is kept in git's settings, which the sandbox keeps read-only.
    track = "--no-track" if git.confined else "--track"
    return await git.change(*switch, track, "--create", name, ref)


async def _branch_ref(git: Git, name: str) -> str:
    if await git.succeeds("show-ref", "--verify", "--quiet", f"refs/heads/{name}"):
        return f"refs/heads/{name}"
    remote = ("for-each-ref", "--format=%(refname)", f"refs/remotes/*/{name}")
    found = await git.query(*remote, separator="\n")
    if len(found) != 1:
        raise RunError(f"there is no branch '{name}', here or on exactly one remote")
    return found[0]


async def branch(call: Call) -> str:
    git = await Git.open(call)
    name = await _branch_name(git, call.arguments["name"])
    if call.arguments.get("delete"):
        return await _delete(git, name)
    output = await git.change("branch", "--no-track", "--", name)
    return f"created the branch {name}\n{output}".strip()


async def _push_target(call: Call, git: Git) -> tuple[str, str]:
    """The remote and the ref."""
    name = call.arguments.get("branch") or await git.show("branch", "--show-current")
    if not name:
        raise RunError("no branch is checked out; name the one to push")
    ref = f"refs/heads/{await _branch_name(git, name)}"
    remote = await _remote(git, name, call.arguments.get("remote"))
    await git.require_trust(
        "push", "pushing needs the network and your credentials", "push it yourself"
    )
    return remote, ref


async def push(call: Call) -> str:
    git = await Git.open(call)
    remote, ref = await _push_target(call, git)
    alone = ("--no-follow-tags", "--recurse-submodules=no")
    return await git.change("push", *alone, "--", remote, f"{ref}:{ref}", mode="push")


BY_VERB = {op.__name__: op for op in (stage, unstage, commit, checkout, branch, push)}


async def _delete(git: Git, name: str) -> str:
    output = await git.change("branch", "--delete", "--", name)
    if not git.confined:
        return output
    # After its first line, git complains that it cannot rewrite its settings, needed or not.
    deleted = output.partition("\n")[0]
    if await git.setting(f"branch.{name}.remote"):
        return f"{deleted}\nits upstream stays in git's settings, which the sandbox keeps read-only"
    return deleted


async def _pathspecs(call: Call, git: Git) -> list[str]:
    paths = [await call.run.system.resolve(path, follow=False) for path in call.arguments["paths"]]
    return [literal(await git.name_of(names[-1])) for names in paths]


def _joined(paths: Iterable[str]) -> bytes:
    return "\0".join(paths).encode()


async def _refuse_denied(call: Call, git: Git, kind: Literal["read", "write"], name: str) -> None:
    refusal = f"{call.operation.name} would {kind} '{name}'"
    if (path := await git.path_of(name)) is None:
        raise Denied(f"{refusal}, which operations cannot reach")
    verdict = call.run.gate.decide(call.operation, [Subject(kind, path)])
    if verdict.decision == "deny":
        raise Denied(f"{refusal}, which is denied ({verdict.rule})")
    # A default gives way to the rule that allowed this call, and a configured `ask` does not.
    if kind == "write" and verdict.rule.startswith("ask ") and call.grant.how == "policy":
        raise Denied(
            f"{refusal}, which needs approval ({verdict.rule}); put {call.operation.name} under"
            " `ask` too, and approve it"
        )


async def _check_switch(call: Call, git: Git, target: str) -> None:
    listing = ("-r", "--name-only", "-z")
    if await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
        names = await git.query("diff-tree", *listing, "HEAD", target, "--")
    else:
        names = await git.query("ls-tree", "--full-tree", *listing, target)
    for name in names:
        if not name.startswith(git.prefix):
            raise Denied("git_checkout would change files outside the workspace")
        await _refuse_denied(call, git, "write", name.removeprefix(git.prefix))


async def _branch_name(git: Git, name: str) -> str:
    special = name.startswith(("-", "+")) or name in ("HEAD", "@") or "\0" in name
    if special or not await git.succeeds("check-ref-format", f"refs/heads/{name}"):
        raise InvalidValue(f"{excerpt(name)} is not a branch name")
    return name


async def _remote(git: Git, branch: str, named: str | None) -> str:
    remote = (
        named
        or await git.setting(f"branch.{branch}.pushRemote")
        or await git.setting("remote.pushDefault")
        or await git.setting(f"branch.{branch}.remote")
        or "origin"
    )
    known = await git.query("remote", separator="\n")
    # Git takes a remote that has no URL for a path.
    if remote not in known or not await git.setting(f"remote.{remote}.url"):
        raise InvalidValue(
            f"{excerpt(remote)} is not a configured remote; there are: {', '.join(known) or 'none'}"
        )
    return remote
