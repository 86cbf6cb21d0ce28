"""What is known of a value's type before the run: the JSON Schema types that it may have."""

from typing import TypeAlias

Types: TypeAlias = frozenset[str]
"""Empty when nothing is known."""

ANY: Types = frozenset()
NULL = frozenset({"null"})
BOOL = frozenset({"boolean"})
NUMBER = frozenset({"number"})
STRING = frozenset({"string"})
LIST = frozenset({"array"})
OBJECT = frozenset({"object"})

TYPE_NAMES = ("String", "Number", "Bool", "List", "Any")
LABELS = ("Object", "Ctx", "Verdict")
"""Other names for `Any`, which tell a reader what the value is."""

_NUMERIC = frozenset({"number", "integer"})


def either(a: Types, b: Types) -> Types:
    return a | b if a and b else ANY


def may_fit(found: Types, wanted: Types) -> bool:
    if not (found and wanted and found.isdisjoint(wanted)):
        return True
    return bool(found & _NUMERIC and wanted & _NUMERIC)


def unmet_need(operator: str, left: Types, right: Types) -> str | None:
    """What the operator needs, if these operands are certainly not that."""
    if operator in ("==", "!=", "&&", "||") or (may_fit(left, NUMBER) and may_fit(right, NUMBER)):
        return None
    if operator in ("-", "*", "/"):
        return "two Numbers"
    texts = may_fit(left, STRING), may_fit(right, STRING)
    if operator == "+":
        return None if any(texts) else "two Numbers, or a String on either side"
    return None if all(texts) else "two Numbers or two Strings"


def result_of(operator: str, left: Types, right: Types) -> Types:
    if operator != "+":
        return NUMBER if operator in ("-", "*", "/") else BOOL
    if STRING in (left, right):
        return STRING
    return STRING | NUMBER if may_fit(either(left, right), STRING) else NUMBER
