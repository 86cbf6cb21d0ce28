"""The errors that Exchange turns into HTTP responses. A refusal is of an operation."""

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias

from flux.values import Json

Reason: TypeAlias = Literal[
    "unknown_operation",
    "runtime_refused",
    "contract_changed",
    "not_granted",
    "refused",
    "transport",
]

_STATUS: dict[Reason, int] = {
    "unknown_operation": 404,
    "runtime_refused": 409,
    "contract_changed": 409,
    "not_granted": 403,
    "refused": 422,
    "transport": 502,
}
_LONGEST = 4096
_LIKE_A_CREDENTIAL = re.compile(
    r"\b(?:(?i:bearer|basic) (?=[\w.~+/=-]{0,99}\d)|fxsa_|gh[pousr]_|github_pat_|glpat-"
    r"|xox[a-z]-|sntry[su]_|sk-|sk_live_|AKIA|eyJ)[\w.~+/=-]{12}|PRIVATE KEY-----"
)


class Problem(Exception):
    """An HTTP status and the fields of its JSON body, which hold `error` or `refusal`."""

    def __init__(
        self, status: int, headers: Mapping[str, str] | None = None, /, **fields: Json
    ) -> None:
        super().__init__(fields.get("error") or fields.get("message"))
        self.status, self.headers, self.fields = status, headers, fields


def refusal(
    reason: Reason,
    operation: str,
    message: str,
    *,
    retryable: bool = False,
    unsent: bool = False,
    supply_at: str | None = None,
) -> Problem:
    """Only a `transport` may have been sent, and not even that if it is known to be `unsent`."""
    return Problem(
        _STATUS[reason],
        refusal=reason,
        operation=operation,
        sent="maybe" if reason == "transport" and not unsent else "no",
        retryable=retryable,
        message=fit_to_show(message),
        supply_at=supply_at,
    )


def fit_to_show(message: str) -> str:
    """Known secrets are masked before this. It catches those that a caller put in the input."""
    if len(message.encode(errors="replace")) > _LONGEST:
        return f"the reason is withheld, since it is over {_LONGEST} bytes"
    if _LIKE_A_CREDENTIAL.search(message):
        return "the reason is withheld, since it holds something like a credential"
    return message
