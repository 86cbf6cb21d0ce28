"""The environment and sandbox mounts for Flux's own calls of git.

A read runs no program that a setting names. In the sandbox, git's configuration and hooks stay
read-only. Keys, credentials and the network are withheld whenever git might run a program that the
workspace can edit. Such a program is a hazard, and the git setting `flux.hazard` names it, so that
an operation can explain the failure on any system.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Literal, TypeAlias

from flux.exceptions import Denied
from flux.system.environment import Profile, find_outside, path_outside, within
from flux.system.git_pins import pinned
from flux.system.repository import Repository, children

Mode: TypeAlias = Literal["read", "write", "push"]

HAZARD = "flux.hazard"

_LISTING_SECS = 30
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "false",
}
# An empty list of protocols stops a lazy fetch in a git too old for GIT_NO_LAZY_FETCH.
_READING = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_ALWAYS = {
    "core.fsmonitor": "false",
    "safe.bareRepository": "explicit",
    "gc.auto": "0",
    "maintenance.auto": "false",
}

_CONFIG = r"HOME|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|GIT_CEILING_DIRECTORIES"
_IDENTITY = r"EMAIL|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)"
_AGENTS = r"SSH_AUTH_SOCK|GNUPGHOME|XDG_RUNTIME_DIR"
_TRANSPORT = (
    r"GIT_SSH(_COMMAND|_VARIANT)?|GIT_SSL_\w+|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)"
    r"|GH_(TOKEN|CONFIG_DIR)|GITHUB_TOKEN|XDG_CACHE_HOME|DBUS_SESSION_BUS_ADDRESS"
)
_PASSED = {
    "read": _CONFIG,
    "write": f"{_CONFIG}|{_IDENTITY}",
    "push": f"{_CONFIG}|{_IDENTITY}|{_AGENTS}|{_TRANSPORT}",
}

_FILTER = r"filter\..*\.(clean|smudge|process)"
_SIGNER = r"gpg\.(.*\.)?(program|defaultkeycommand)"
_TRANSPORT_PROGRAM = (
    r"core\.(sshcommand|gitproxy)|credential\.(.*\.)?helper|remote\..*\.receivepack"
)
_REMOTE = r"remote\..*\.(push)?url"
_HOOK_EVENT = r"hook\..*\.event"
_PUSH_HOOKS = ("pre-push", "reference-transaction")
_CONTROL_FILES = ("config", "config.worktree", "commondir", "gitdir", "hooks", "info", "modules")
_CREDENTIAL_STORES = ("~/.ssh", "~/.git-credentials", "~/.netrc", "~/.cache/git/credential")


def tracked_files(root: str, top: str, environ: Mapping[str, str]) -> list[str]:
    """The sorted paths in the index of the work tree at `top`, or none if git cannot tell."""
    try:
        listed = read_git(root, top, environ, ("ls-files", "-z"))
    except (OSError, subprocess.SubprocessError):
        return []
    return sorted(dict.fromkeys(os.fsdecode(listed).split("\0")[:-1]))


def read_git(
    root: str,
    top: str,
    environ: Mapping[str, str],
    arguments: Sequence[str],
    stdin: bytes = b"",
    timeout: float = _LISTING_SECS,
) -> bytes:
    """The output of a git command that only lists names, run unconfined at `top`."""
    if not (git := find_outside("git", root, environ)):
        raise FileNotFoundError("git")
    env = _UNATTENDED | _READING | _passed(_CONFIG, environ) | _as_variables(_ALWAYS)
    return subprocess.check_output(
        (git, *arguments),
        cwd=top,
        env=env | {"PATH": os.pathsep.join(path_outside(root, environ))},
        input=stdin,
        stderr=subprocess.DEVNULL,
        timeout=timeout,
    )


def git_profile(
    root: str,
    mode: Mode,
    environ: Mapping[str, str],
    held: ExitStack | None = None,
    *,
    is_limited: bool = False,
    others: Sequence[str] = (),
) -> Profile:
    """The profile of one git command. If it is sandboxed, `held` must outlast its process.

    `is_limited` says that rules on paths bind whatever program git runs. `others` are the folders
    besides `root` that the agent can write.
    """
    path = os.pathsep.join(path_outside(root, environ))
    env = _UNATTENDED | _passed(_PASSED[mode], environ) | {"PATH": path}
    if mode == "read":
        env |= _READING
    repository = Repository.find(root, env | _as_variables(_ALWAYS), others)
    overrides = _ALWAYS | (_no_programs(repository) if mode == "read" else {})
    if repository is None:
        return Profile(env | _as_variables(overrides))

    signs = mode != "read" and _signs(repository, mode)
    if signs:
        env |= _passed(_AGENTS, environ)
    hazard = next(_hazards(repository, mode, guards_more=signs or is_limited), "")
    env |= _as_variables(overrides | {HAZARD: hazard})
    readable = [*_work_tree(repository), *_user_files(repository, env)]
    if mode == "read":
        return Profile(env, _present(repository, readable), needs_history=True)

    if held is not None:
        _refuse_unprotectable(repository)
        held.enter_context(pinned(repository))
    if hazard:
        # The workspace's code may run as it is, and the sandbox then withholds all credentials.
        folders = environ.get("PATH", os.defpath).split(os.pathsep)
        env["PATH"] = os.pathsep.join(filter(os.path.isabs, folders))
    writable, frozen = _git_folders(repository), list(_control_paths(repository))
    online = mode == "push" and not hazard
    if signs and not hazard:
        readable += _signing_keys(repository, env)
        writable += _keyrings(repository, env)
    if online:
        readable += _credentials(repository, env)
        writable += _local_remotes(repository)
    return Profile(
        env,
        _present(repository, readable),
        _present(repository, writable),
        tuple(path for path in dict.fromkeys(frozen) if os.path.exists(path)),
        network=online,
        needs_history=True,
        hazard=hazard,
    )


def _passed(names: str, environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if re.fullmatch(names, name)}


def _as_variables(overrides: Mapping[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(overrides))}
    for index, (key, value) in enumerate(overrides.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


def _no_programs(repository: Repository | None) -> dict[str, str]:
    overrides = {"core.hooksPath": os.devnull, "diff.autoRefreshIndex": "false"}
    for setting in repository.settings if repository else ():
        if re.fullmatch(_FILTER, setting.key):
            overrides |= {setting.key: "", f"{setting.key.rpartition('.')[0]}.required": "false"}
        elif re.fullmatch(_HOOK_EVENT, setting.key):
            overrides[f"{setting.key.rpartition('.')[0]}.enabled"] = "false"
    return overrides


def is_on(value: str) -> bool:
    """Whether git takes this value of a setting for true."""
    return value.lower() not in ("", "false", "no", "off", "0")


def _signs(repository: Repository, mode: Mode) -> bool:
    setting = repository.get("push.gpgsign" if mode == "push" else "commit.gpgsign")
    return setting is not None and is_on(setting.value)


def _hazards(repository: Repository, mode: Mode, *, guards_more: bool) -> Iterator[str]:
    """What may run the workspace's code. Any hook may, since it can call a tracked script."""
    for setting in repository.settings:
        if not setting.trusted:
            yield f"the settings in {os.path.normpath(setting.file)}"
        elif setting.is_include and repository.editable(repository.included(setting)):
            yield f"the included settings {setting.value}"
    if mode == "read":
        return
    hooks = _hooks(repository)
    for hook in children(hooks):
        if _fires(os.path.basename(hook), mode) and (
            os.access(hook, os.X_OK) or os.path.islink(hook)
        ):
            yield f"the hook {hook}"
    if repository.editable(hooks):
        yield f"the hooks in {hooks}"
    programs = f"{_SIGNER}|{_TRANSPORT_PROGRAM}" if mode == "push" else _SIGNER
    for setting in repository.settings:
        if re.fullmatch(programs, setting.key) and _names_own_file(repository, setting.value):
            yield f"the program in {setting.key}"
        if re.fullmatch(_HOOK_EVENT, setting.key) and _fires(setting.value, mode):
            yield f"the hook in {setting.key}"
        filters = mode == "write" and re.fullmatch(_FILTER, setting.key)
        if filters and not setting.value.startswith("git-lfs "):
            yield f"the program in {setting.key}"
    if mode == "push":
        for remote in filter(repository.editable, _local_remotes(repository)):
            yield f"the hooks of the remote {remote}"
    elif guards_more and repository.has_submodules():
        yield "the settings of a submodule"


def _fires(event: str, mode: Mode) -> bool:
    return event in _PUSH_HOOKS if mode == "push" else event != "pre-push" and "." not in event


def _names_own_file(repository: Repository, command: str) -> bool:
    for word in _words(command):
        path = repository.path(word)
        if repository.editable(path) and (os.path.isfile(path) or word.startswith((".", "/"))):
            return True
    return False


def _words(command: str) -> list[str]:
    return re.findall(r"""[^\s!"'=;&|<>()]+""", command)


def _hooks(repository: Repository) -> str:
    setting = repository.get("core.hookspath")
    return repository.path(setting.value) if setting else f"{repository.common}/hooks"


def _values(repository: Repository, keys: str) -> list[str]:
    """Only trusted ones, or the workspace could have any file uncovered by naming it."""
    return [s.value for s in repository.settings if s.trusted and re.fullmatch(keys, s.key)]


def _config_home(repository: Repository, env: Mapping[str, str]) -> str:
    return env.get("XDG_CONFIG_HOME") or repository.path("~/.config")


def _work_tree(repository: Repository) -> list[str]:
    """Of a repository that holds the whole home folder, only the git folder."""
    above = repository.top != repository.root
    shown = above and not within(os.path.realpath(repository.home), repository.top)
    return [repository.top] * shown + [repository.common, f"{repository.top}/.git"]


def _config_files(repository: Repository) -> Iterator[str]:
    for setting in repository.settings:
        if setting.trusted:
            yield setting.file
            if setting.is_include:
                yield repository.included(setting)


def _user_files(repository: Repository, env: Mapping[str, str]) -> Iterator[str]:
    yield from _config_files(repository)
    yield from (f"{_config_home(repository, env)}/git/{name}" for name in ("ignore", "attributes"))
    yield from map(repository.path, _values(repository, r"core\.(excludes|attributes)file"))
    # Git passes over a hook that it cannot see, without a word.
    for folder in (f"{repository.common}/hooks", *_values(repository, r"core\.hookspath")):
        yield repository.path(folder)
        yield from filter(os.path.islink, children(repository.path(folder)))


def _git_folders(repository: Repository) -> list[str]:
    """Each is a mount of its own, so that none can be renamed and replaced."""
    return [repository.common, f"{repository.common}/worktrees", repository.folder]


def _control_paths(repository: Repository) -> Iterator[str]:
    """The paths in the git folder that decide which programs git runs."""
    for folder in (repository.common, repository.folder):
        yield from (f"{folder}/{name}" for name in _CONTROL_FILES)
    others = children(f"{repository.common}/worktrees")
    yield from (folder for folder in others if folder != repository.folder)
    named = (_hooks(repository), *children(_hooks(repository)), *_config_files(repository))
    for path in map(os.path.realpath, named):
        if within(path, repository.common):
            yield path


def _refuse_unprotectable(repository: Repository) -> None:
    if path := next(_unprotectable(repository), None):
        raise Denied(
            f"the sandbox cannot keep {path} from git's hooks, since it is missing or a"
            " symbolic link; put the real one there, or pass --no-sandbox"
        )


def _unprotectable(repository: Repository) -> Iterator[str]:
    """The control paths that a mount cannot protect: links, and files that are missing."""
    usual = [
        f"{at}/{name}" for at in (repository.common, repository.folder) for name in _CONTROL_FILES
    ]
    yield from filter(os.path.islink, usual)
    for path in map(os.path.normpath, (_hooks(repository), *_config_files(repository))):
        unusual = within(path, repository.common) and path not in usual
        if unusual and (os.path.islink(path) or not os.path.exists(path)):
            yield path


def _signing_keys(repository: Repository, env: Mapping[str, str]) -> Iterator[str]:
    yield env.get("SSH_AUTH_SOCK", "")
    for value in _values(repository, rf"user\.signingkey|{_SIGNER}"):
        yield from map(repository.path, (value, value.removesuffix(".pub")))


def _keyrings(repository: Repository, env: Mapping[str, str]) -> Iterator[str]:
    """GnuPG writes locks and sockets beside its keys."""
    yield env.get("GNUPGHOME") or repository.path("~/.gnupg")
    yield f"/run/user/{os.getuid()}/gnupg"


def _credentials(repository: Repository, env: Mapping[str, str]) -> Iterator[str]:
    yield from map(repository.path, _CREDENTIAL_STORES)
    yield from (f"{_config_home(repository, env)}/{name}" for name in ("git/credentials", "gh"))
    if runtime := env.get("XDG_RUNTIME_DIR"):
        yield f"{runtime}/bus"
    settings = _values(
        repository, rf"{_TRANSPORT_PROGRAM}|http\.(.*\.)?(ssl(cert|key|cainfo)|cookiefile)"
    )
    variables = _passed(r"SSH_AUTH_SOCK|GH_CONFIG_DIR|GIT_SS[HL].*|SSL_CERT_.*", env).values()
    for text in (*settings, *variables):
        yield from (repository.path(word) for word in _words(text) if word.startswith(("/", "~/")))


def _local_remotes(repository: Repository) -> Iterator[str]:
    for url in _values(repository, _REMOTE):
        path = url.removeprefix("file://")
        if ":" not in path.partition("/")[0]:
            yield repository.path(path)


def _present(repository: Repository, paths: Iterable[str]) -> tuple[str, ...]:
    """Those that exist and that the workspace cannot redirect, by name and by real name."""
    home = os.path.realpath(repository.home)
    names = (
        name
        for path in paths
        if os.path.isabs(path) and os.path.exists(path) and not repository.editable(path)
        for name in (os.path.realpath(path), os.path.normpath(path))
        if not within(home, name)
    )
    return tuple(dict.fromkeys(names))
