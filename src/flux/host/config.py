"""The user's and the project's `config.toml`. The project's can only narrow what is allowed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import fields

from flux.envelope.policy import Policy
from flux.envelope.rules import Decision, Rule, parse_rule
from flux.envelope.settings import Settings
from flux.exceptions import ConfigurationError
from flux.host.files import read_text
from flux.values import Json, suggestion

PROJECT_FILE = ".flux/config.toml"
_TERMS = {
    "`$.": "`",
    " | null": "",
    "`str`": "`string`",
    "`int`": "`integer`",
    "`object`": "`table`",
}
_SECRET_FILES = (".env", ".env.local")


class _Lists(Struct):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []


class _Permissions(_Lists):
    callers: dict[str, _Lists] = {}
    workspaces: dict[str, _Lists] = {}


class _File(Struct):
    model: str | None = None
    secrets: list[str] = []
    secret_files: list[str] | None = None
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


class Config(Struct, frozen=True):
    """`secrets` names environment variables. `warnings` says what was set and has no effect."""

    policy: Policy
    model: str | None = None
    secrets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    settings: Settings = Settings()


def flux_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("FLUX_HOME") or "~/.flux").expanduser().resolve()


def load_config(home: Path, workspace: Path) -> Config:
    user_file, project_file = home / "config.toml", workspace / PROJECT_FILE
    user = _load(user_file)
    # In the home folder the two are one file, and it is the user's.
    project = _File() if project_file == user_file else _load(project_file)
    rules = list(_rules(user.permissions, str(user_file), workspace))
    ignored = ["model"] if project.model else []
    for rule in _rules(project.permissions, PROJECT_FILE, workspace):
        if rule.decision == "allow":
            ignored.append(f"allow {rule}")
        else:
            rules.append(rule)
    patterns = _SECRET_FILES if user.secret_files is None else user.secret_files
    secret_files = (
        parse_rule(f"read({pattern})", "ask", "secret_files", workspace=str(workspace))
        for pattern in (*patterns, *(project.secret_files or ()))
    )
    warning = f"{PROJECT_FILE} can only narrow, so this is ignored: {', '.join(ignored)}"
    return Config(
        Policy(tuple(rules), tuple(secret_files)),
        user.model,
        (*user.secrets, *project.secrets),
        (warning,) if ignored else (),
    )


def save_rules(home: Path, workspace: Path, rules: Sequence[Rule]) -> None:
    """Add allow rules for this workspace to the user's file, keeping its comments and layout."""
    import tomlkit

    file = (home / "config.toml").resolve()
    document = tomlkit.parse(read_text(file) if file.exists() else "")
    table: Json = document
    for key in ("permissions", "workspaces"):
        table = table.setdefault(_spelling(table, key), _table_within(table, implied=True))
    table = table.setdefault(str(workspace), _table_within(table, implied=False))
    table.setdefault(_spelling(table, "allow"), []).extend(map(str, rules))
    draft = file.with_name(f"{file.name}.{os.getpid()}")
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_text(tomlkit.dumps(document), encoding="utf-8", newline="")
        draft.replace(file)
    except OSError as error:
        raise ConfigurationError(f"cannot save the rule in {file}: {error.strerror}") from None


def _spelling(table: Json, key: str) -> str:
    return next((str(name) for name in table if name.lower() == key), key)


def _table_within(parent: Json, *, implied: bool) -> Json:
    import tomlkit.items

    if isinstance(parent, tomlkit.items.InlineTable):
        return tomlkit.inline_table()
    return tomlkit.table(is_super_table=implied)


def _load(file: Path) -> _File:
    if not file.exists():
        return _File()
    if not file.is_file():
        raise ConfigurationError(f"{file} is not a file")
    import tomllib

    try:
        return msgspec.convert(_known_keys(tomllib.loads(read_text(file)), _File, ""), _File)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, KeyError) as error:
        problem = error.args[0]
        for python, toml in _TERMS.items():
            problem = problem.replace(python, toml)
        raise ConfigurationError(f"{file}: {problem}") from None


def _known_keys(table: Json, shape: Json, path: str) -> Json:
    """The table with its keys in lower case. Raises `KeyError` for one that `shape` lacks."""
    if not isinstance(table, dict):
        return table
    if getattr(shape, "__origin__", None) is dict:
        _, inner = get_args(shape)
        return {key: _known_keys(value, inner, f"{path}{key}.") for key, value in table.items()}
    if not (isinstance(shape, type) and issubclass(shape, Struct)):
        return table
    shapes, known = {field.name: field.type for field in fields(shape)}, {}
    for key, value in table.items():
        name = key.lower()
        if name not in shapes:
            hint = suggestion(name, shapes) or f"; the keys here are {', '.join(shapes)}"
            raise KeyError(f"unknown key '{path}{key}'{hint}")
        if name in known:
            raise KeyError(f"'{path}{name}' is given twice, in different letter case")
        known[name] = _known_keys(value, shapes[name], f"{path}{name}.")
    return known


def _rules(permissions: _Permissions, origin: str, workspace: Path) -> Iterator[Rule]:
    groups: list[tuple[str | None, _Lists]] = [(None, permissions), *permissions.callers.items()]
    groups += [
        (None, lists)
        for path, lists in permissions.workspaces.items()
        if Path(path).expanduser().resolve() == workspace
    ]
    for caller, lists in groups:
        for decision in get_args(Decision):
            for text in getattr(lists, decision):
                yield parse_rule(text, decision, origin, caller=caller, workspace=str(workspace))
