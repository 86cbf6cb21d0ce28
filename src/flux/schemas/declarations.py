"""The declared effects and risk of a Python tool. An undeclared one is never taken as harmless."""

from collections.abc import Collection, Iterable
from typing import Any

from flux.exceptions import UserError
from flux.values import suggestion

RISKS = ("low", "medium", "high", "critical")
EFFECTS = (
    *("read", "model", "network", "process", "write_file", "write_db"),
    *("send_external", "delete", "money", "human_visible"),
)


def declared(
    effects: str | Iterable[str] | None = None,
    risk: str | None = None,
    idempotent: bool | None = None,
    needs_approval: bool | None = None,
) -> dict[str, Any]:
    """The `effects`, `risk`, `idempotency` and `default` of an operation.

    Without `effects` it counts as a process: code that may do anything. One that is declared only
    to read is idempotent and of low risk, unless it says otherwise.
    """
    for name, flag in (("idempotent", idempotent), ("needs_approval", needs_approval)):
        if not isinstance(flag, bool | None):
            raise UserError(f"{name} must be True or False, not {flag!r}")
    words = ["process"] if effects is None else [effects] if isinstance(effects, str) else effects
    known = frozenset(_word("an effect", word, EFFECTS) for word in words)
    only_reads = known == {"read"}
    repeatable = only_reads if idempotent is None else idempotent
    return {
        "effects": known,
        "risk": _word("a risk", risk or ("low" if only_reads else "medium"), RISKS),
        "idempotency": "idempotent" if repeatable else "non_idempotent",
        "default": "ask" if needs_approval else "allow",
    }


def _word(what: str, word: str, known: Collection[str]) -> str:
    if word not in known:
        hint = suggestion(str(word), known) or f"; use one of {', '.join(known)}"
        raise UserError(f"{word!r} is not {what}{hint}")
    return word
