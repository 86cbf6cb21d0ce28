"""The keys that each kind of declaration takes, and the shapes of their values."""

from collections.abc import Callable, Mapping
from typing import get_args

from msgspec import Struct

from flux.lang.effects import EFFECTS, RISKS, Idempotency
from flux.lang.tree import Secret
from flux.values import Json


class Key(Struct, frozen=True):
    """The rule for one key's value."""

    shape: str
    """The expected value, described for error messages."""
    fits: Callable[[Json], bool]
    required: bool = False
    words: tuple[str, ...] = ()
    """If any, the value or each item of it must be one of these, in any letter case."""
    names: str | None = None
    """If set, it must name an "operation", or a declaration of this kind."""


def _list_of(fits: Callable[[Json], bool]) -> Callable[[Json], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))


def _name_of(kind: str) -> Key:
    return Key("a name", _WORD.fits, names=kind)


def _names_of(kind: str) -> Key:
    return Key("a list of names, as in '[a, b]'", _list_of(_WORD.fits), names=kind)


_WORD = Key("a String", lambda value: isinstance(value, str))
_TEXT = Key("a String or a secret", lambda value: isinstance(value, str | Secret))
_NEEDED = Key(_TEXT.shape, _TEXT.fits, required=True)
_TEXTS = Key("a list of Strings", _list_of(_TEXT.fits))
_FLAG = Key("true or false", lambda value: isinstance(value, bool))
_OBJECT = Key("an object", lambda value: isinstance(value, dict))
_OPERATIONS = _names_of("operation")

DECLARATIONS: Mapping[str, Mapping[str, Key]] = {
    "flow": {},
    "agent_loop": {},
    "op": {
        "description": _WORD,
        "risk": Key("a word", _WORD.fits, words=tuple(RISKS)),
        "idempotency": Key("a word", _WORD.fits, words=get_args(Idempotency)),
        "effects": Key("a list of effects", _list_of(_WORD.fits), words=tuple(EFFECTS)),
        "limits": _OBJECT,
        "expose": _FLAG,
        "view": _WORD,
    },
    "journey": {"agent": _name_of("agent")},
    "permissions": {"allow": _OPERATIONS, "deny": _OPERATIONS},
    "agent": {
        "model": _TEXT,
        "description": _TEXT,
        "instructions": _TEXT,
        "instruction_files": _TEXTS,
        "profile": _TEXT,
        "tools": _OPERATIONS,
        "allow": _OPERATIONS,
        "deny": _OPERATIONS,
        "datasources": _names_of("datasource"),
        "loop": _name_of("agent_loop"),
        "thinking": _FLAG,
        "effort": _TEXT,
    },
    "channel": {"kind": _WORD},
    "datasource": {"kind": _WORD},
    "trigger": {
        "on": Key("an event's name", _WORD.fits, required=True),
        "run": _name_of("journey"),
        "agent": _name_of("agent"),
    },
}

_SCHEDULE = {"schedule": _NEEDED}
_WEBHOOK = {"addr": _NEEDED, "path": _TEXT, "token": _TEXT, "async": _FLAG}

KINDS: Mapping[str, Mapping[str, Mapping[str, Key]]] = {
    "channel": {
        "cli": {},
        "schedule": _SCHEDULE,
        "cron": _SCHEDULE,
        "webhook": _WEBHOOK,
        "http": _WEBHOOK,
        "a2a": {"addr": _NEEDED, "agent": _name_of("agent"), "token": _TEXT},
        "slack": {
            "bot_token": _NEEDED,
            "app_token": _NEEDED,
            "allow_users": _TEXTS,
            "allow_channels": _TEXTS,
        },
        "connector": {
            "connector": _NEEDED,
            "service": _TEXT,
            "binding": _NEEDED,
            "connection": _TEXT,
            "manifest": _TEXT,
            "addr": _TEXT,
            "path": _TEXT,
            "url": _TEXT,
            "credentials": _OBJECT,
            "token": _TEXT,
        },
    },
    "datasource": {"markdown": {"path": _NEEDED}},
}
"""The further keys of a declaration that has a `kind`."""

EVENTS: Mapping[str, tuple[str, ...]] = {
    "cli": ("user_input",),
    "schedule": ("tick",),
    "cron": ("tick",),
    "webhook": ("received",),
    "http": ("received",),
    "a2a": (),
    "slack": ("app_mention", "message"),
}
"""What each kind of channel brings. A connector's events are not known here."""

LIMITS = ("dispatches", "timeout_ms")
EFFORTS = ("low", "medium", "high", "xhigh", "max")
BUILT_IN_LOOPS = ("adaptive", "direct")
