"""When a request for approval expires. That follows from its run's records, in any process."""

from flux.journal.records import Approval, Asked, Opened, now_ms

EXPIRED_BY = "(expired)"
"""Who a receipt says has refused a request that expired."""


def expires_at(opened: Opened, asked: Asked) -> int | None:
    """In Unix milliseconds. A question or a doubt has no safe answer, and so never expires."""
    if opened.approval_ms is None or not isinstance(asked.request, Approval):
        return None
    return asked.at + opened.approval_ms


def has_expired(opened: Opened, asked: Asked) -> bool:
    return (deadline := expires_at(opened, asked)) is not None and now_ms() >= deadline
