"""Reads a command line: which words name what it does, and where an interpreter gets its program.

The tables hold well-known programs only. They keep rules from being wider than they look, and it is
the sandbox that holds a process.
"""

import re
import shlex
from collections.abc import Sequence

from flux.regexes import lazy_regex

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish", "nu")
_INLINE_OPTIONS = {
    **dict.fromkeys(_SHELLS, r"-[a-zA-Z]*[cC][a-zA-Z]*|--(init-)?command(=.*)?"),
    **dict.fromkeys(("python", "pypy", "ipython"), r"-[a-zA-Z]*?c.*"),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node"), r"-[ep]+|--(eval|print)(=.*)?"),
    **dict.fromkeys(("perl", "ruby", "lua", "luajit", "julia"), r"-\w*?[eE].*|--eval(=.*)?"),
    **dict.fromkeys(("r", "rscript", "osascript", "tclsh", "irb"), r"-e"),
    **dict.fromkeys(("pwsh", "powershell"), r"(?i:-(c|e).*)"),
    **dict.fromkeys(("deno", "bun"), r"eval|-[ep]|--(eval|print)(=.*)?"),
    "php": r"-[rBRE].*",
}
"""For each interpreter, the options that give it a program in the command line."""

_HARMLESS_OPTION = lazy_regex(r"-[uBIO]+")
_STANDARD_INPUT = lazy_regex(r"-|(.*/)?(stdin|fd/+[0-9]+)")
_CONSOLES = frozenset({"code", "pdb", "asyncio", "IPython", "runpy", "timeit", "cProfile", "trace"})
"""Python modules that run whatever they are given."""

_RUNNERS = (
    *(("npx",), ("bunx",), ("uvx",), ("uv", "run"), ("uv", "tool", "run"), ("pipx", "run")),
    *((tool, "run") for tool in ("poetry", "pdm", "pipenv", "hatch", "pixi", "conda")),
    *((tool, "exec") for tool in ("npm", "pnpm", "yarn", "bundle")),
    *(("npm", "x"), ("bun", "x"), ("pnpm", "dlx"), ("yarn", "dlx")),
    *((tool,) for tool in ("env", "time", "nice", "nohup", "command", "exec")),
)
"""The leading words of commands that run the rest of their line."""

_OPEN_ENDED = (
    *((tool,) for tool in ("sudo", "doas", "su", "xargs", "timeout", "watch", "setsid", "stdbuf")),
    *((tool,) for tool in ("ssh", "chroot", "unshare", "nsenter", "flock", "strace", "parallel")),
    *((tool,) for tool in ("busybox", "eval", "source", ".", "builtin", "script", "ionice")),
    *((tool, verb) for tool in ("docker", "podman", "kubectl") for verb in ("run", "exec")),
)
"""The same, where options and operands hide at which word the other command starts."""

_NO_SUBCOMMANDS = frozenset(
    {"pytest", "mypy", "pyright", "flake8", "pylint", "black", "isort", "tox", "nox", "unittest"}
    | {"tsc", "eslint", "prettier", "jest", "mocha", "rspec", "rubocop", "gofmt", "rustfmt"}
    | {"ls", "echo", "pwd", "wc"}
)
_SUBCOMMANDS = frozenset(
    {"git", "gh", "cargo", "go", "npm", "pnpm", "yarn", "pip", "uv", "poetry", "docker", "podman"}
    | {"kubectl", "helm", "terraform", "aws", "gcloud", "az", "dotnet", "gem", "bundle", "brew"}
    | {"apt", "apt-get", "systemctl", "conda", "pdm", "pipenv", "hatch", "pixi", "pipx"}
)
_GROUPS = frozenset({"run", "run-script", "compose", "pip", "tool", "mod", "stash", "remote"})
_TWO_LEVELS = frozenset({"gh", "aws", "gcloud", "az"})
_SUBCOMMAND = lazy_regex(r"[a-zA-Z][\w:-]*")
_WHOLE_LINE = frozenset(
    {"rm", "rmdir", "mv", "cp", "ln", "dd", "tee", "chmod", "chown", "kill", "pkill", "touch"}
    | {"cat", "head", "tail", "grep", "rg", "find", "sed", "awk", "gawk", "tar", "mkdir"}
    | {"curl", "wget", "scp", "rsync", "nc", "psql", "mysql", "sqlite", "java"}
)
"""Programs whose operands decide what they touch."""


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # An open quote, in a shell's text or in a rule.
        return command.split()


def lasting_prefix(words: Sequence[str]) -> list[str] | None:
    """The program and its subcommand, or None if a rule on them would let anything run."""
    if not words or _leading(words, _OPEN_ENDED):
        return None
    name = _name(words[0])
    if length := _leading(words, _RUNNERS):
        rest = words[length:]
        inner = lasting_prefix(rest) if rest and not re.match(r"-|.*=", rest[0]) else None
        return inner and [*words[:length], *inner]
    if name in _INLINE_OPTIONS:
        return _interpreter_prefix(words)
    if name in _WHOLE_LINE:
        return list(words) if words[1:] else None
    if name in _NO_SUBCOMMANDS:
        return [words[0]]
    if not (words[1:] and _SUBCOMMAND.fullmatch(words[1])):
        if name not in _SUBCOMMANDS:
            return list(words)
        # After options alone, a rule would cover every subcommand.
        return list(words) if words[1:] in (["--version"], ["--help"]) else None
    if words[1] in _GROUPS or name in _TWO_LEVELS:
        return list(words[:3]) if words[2:] and not words[2].startswith("-") else None
    return list(words[:2])


def inline_program_at(words: Sequence[str]) -> int | None:
    """The index of the option, such as `-c`, that gives an interpreter its program."""
    if (start := _interpreter_at(words)) is None:
        return None
    inline = _INLINE_OPTIONS[_name(words[start])]
    for index in range(start + 1, len(words)):
        if re.fullmatch(inline, words[index], re.DOTALL):
            return index
        if _program_end(words[start : index + 1]):
            break
    return None


def runs_its_input(words: Sequence[str]) -> bool:
    """Whether the command may take what it reads on standard input for a program."""
    if (start := _interpreter_at(words)) is None:
        return _name(words[0]) == "xargs" or (
            _name(words[0]) in ("make", "awk", "gawk", "sed")
            and any(re.fullmatch(r"(-\w*f|--\w*file=)?(-|/dev/stdin)", word) for word in words)
        )
    own = words[start:]
    is_inline = inline_program_at(own) == 1 and _name(own[0]) not in _SHELLS
    return not (is_inline or _program_end(own))


def _interpreter_prefix(words: Sequence[str]) -> list[str] | None:
    if (end := _program_end(words)) is None:
        return None
    if words[end - 2] != "-m":
        return list(words[:end])
    module = lasting_prefix(words[end - 1 :])
    return module and [*words[: end - 1], *module]


def _program_end(words: Sequence[str]) -> int | None:
    """How many of an interpreter's words it takes to name a script or a module, if they do."""
    name, at = _name(words[0]), 1
    while at < len(words) and (
        _HARMLESS_OPTION.fullmatch(words[at]) or (name in ("deno", "bun") and words[at] == "run")
    ):
        at += 1
    match words[at:]:
        case ["-m", module, *_] if "py" in name and module not in _CONSOLES:
            return at + 2
        case [script, *_] if not (
            script.startswith(("-", "+"))
            or script in ("eval", "repl")
            or _STANDARD_INPUT.fullmatch(script)
        ):
            return at + 1
    return None


def _interpreter_at(words: Sequence[str]) -> int | None:
    """The index of the interpreter that the command starts, itself or through wrappers."""
    reach = len(words) if _leading(words, (*_RUNNERS, *_OPEN_ENDED)) else 1
    return next((i for i, word in enumerate(words[:reach]) if _name(word) in _INLINE_OPTIONS), None)


def _leading(words: Sequence[str], prefixes: Sequence[tuple[str, ...]]) -> int:
    """The length of the prefix that the command starts with, or 0."""
    named = (*map(_name, words[:1]), *words[1:3])
    return next((len(prefix) for prefix in prefixes if named[: len(prefix)] == prefix), 0)


def _name(program: str) -> str:
    """Without its folder and its version: `/usr/bin/python3.12` is `python`."""
    return re.sub(r"(?<=[a-z])[0-9][0-9.]*t?$", "", program.rpartition("/")[2].lower())
