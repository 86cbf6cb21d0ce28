"""Approval answers `ask`, and nothing answers `deny`. Every answer is journaled as a receipt."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from flux.envelope.policy import decide
from flux.envelope.rules import Rule, parse_rule, rule_for
from flux.envelope.run import Run
from flux.journal.journal import Parked
from flux.journal.records import Action, Approval, Asked, Receipt, now_ms
from flux.values import digest

ASSUMED = "--yes"
POLICY = "policy"


class Request(Struct, frozen=True):
    """`always` holds the rules that would allow these actions from now on, if any would."""

    session: str
    step: str
    caller: str
    actions: tuple[Action, ...]
    always: tuple[str, ...] = ()


class Review(Struct, frozen=True):
    """An approver's answer. `reason` reaches the model, and `always` adopts the offered rules."""

    approved: bool
    by: str
    reason: str | None = None
    always: bool = False


@runtime_checkable
class Approver(Protocol):
    async def review(self, request: Request) -> Review | None:
        """Answer now, or give None to park the run until someone does."""


class Approvals:
    def __init__(
        self,
        run: Run,
        approver: Approver | None,
        *,
        assume_yes: bool,
        adopt: Callable[[Sequence[Rule]], None],
    ) -> None:
        self.assume_yes = assume_yes
        self._run, self._approver, self._adopt = run, approver, adopt
        self._one_at_a_time = asyncio.Lock()

    async def obtain(self, step: str, actions: tuple[Action, ...]) -> Receipt:
        """The receipt for these actions, asking for it if need be. Parks if nobody answers."""
        if receipt := self._run.journal.find(Receipt, step):
            return receipt
        async with self._one_at_a_time:
            if not any(map(self._asks, actions)):
                review = Review(True, POLICY)
            elif self.assume_yes:
                review = Review(True, ASSUMED)
            else:
                review = await self._ask(step, actions)
            return self.issue(step, actions, review)

    def issue(self, step: str, actions: tuple[Action, ...], review: Review) -> Receipt:
        journal, gate = self._run.journal, self._run.gate
        asked = journal.find(Asked, step)
        receipt = Receipt(
            step,
            review.approved,
            review.by,
            batch=digest(actions),
            session=journal.session,
            run=journal.run,
            caller=gate.caller.name,
            policy=gate.policy.digest(),
            waited_ms=now_ms() - asked.at if asked else 0,
            reason=self._run.secrets.redact(review.reason),
        )
        journal.append(receipt, sync=asked is not None)
        return receipt

    async def _ask(self, step: str, actions: tuple[Action, ...]) -> Review:
        journal = self._run.journal
        if journal.find(Asked, step) is None:
            journal.append(Asked(step, Approval(actions)))
        if self._approver is None:
            raise Parked
        rules = self._always(actions)
        request = Request(
            journal.session, step, self._run.gate.caller.name, actions, tuple(map(str, rules))
        )
        review = await self._approver.review(request)
        if review is None:
            raise Parked
        if review.approved and review.always and rules:
            self._adopt(rules)
        return review

    def _asks(self, action: Action) -> bool:
        """Judged afresh, since the run may have been resumed under other rules."""
        if action.refusal:
            return False
        operation = self._run.operations.get(action.op)
        return not operation or self._run.gate.judge(operation, action.subjects).decision != "allow"

    def _always(self, actions: Sequence[Action]) -> list[Rule]:
        """The narrowest rules that allow the actions, or none where a stricter one would win."""
        gate, operations = self._run.gate, self._run.operations
        asking = [action for action in actions if self._asks(action)]
        if any(action.op not in operations for action in asking):
            return []
        texts: list[str] = []
        for action in asking:
            operation = operations[action.op]
            unsettled = (s for s in action.subjects if gate.judge(operation, [s]).decision == "ask")
            texts += map(rule_for, unsettled) if action.subjects else [action.op]
        rules = [parse_rule(text, "allow", "an earlier approval") for text in dict.fromkeys(texts)]
        policy = gate.policy.adding(rules)
        verdicts = (decide(policy, gate.caller, operations[a.op], a.subjects) for a in asking)
        return rules if all(verdict.decision == "allow" for verdict in verdicts) else []


def refusal_of(receipt: Receipt) -> str:
    return f"{receipt.by} did not approve it" + (f": {receipt.reason}" if receipt.reason else "")
