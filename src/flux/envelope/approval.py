"""Approval answers `ask`, and nothing answers `deny`. Every answer is journaled as a receipt."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.fork_repeats import is_repeat
from flux.envelope.gate import Gate
from flux.envelope.operation import BY_POLICY, Call, Operation
from flux.envelope.policy import decide
from flux.envelope.rules import Rule, parse_rule, rule_for
from flux.envelope.site import CallSite
from flux.exceptions import Denied, FluxError
from flux.journal.journal import Journal, Parked
from flux.journal.records import CONFIRM, Action, Approval, Asked, Grant, How, Receipt, now_ms
from flux.journal.views.irreversible import why_irreversible
from flux.secrets.registry import Secrets
from flux.values import digest

_BY_YES = Grant("yes", "--yes")


class Permit(Struct, frozen=True):
    """Leave to make one call: as it was frozen, if it was."""

    grant: Grant
    action: Action | None = None


class Request(Struct, frozen=True):
    """`always` holds the rules that would allow these actions from now on, if any would."""

    session: str
    step: str
    caller: str
    actions: tuple[Action, ...]
    always: tuple[str, ...] = ()

    @property
    def cannot_undo(self) -> dict[int, str]:
        """Why `flux undo` could not reverse an action, by its index in `actions`."""
        reasons = enumerate(map(why_irreversible, self.actions))
        return {index: why for index, why in reasons if why}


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
        journal: Journal,
        secrets: Secrets,
        gate: Gate,
        approver: Approver | None,
        *,
        assume_yes: bool,
        adopt: Callable[[Sequence[Rule]], None],
    ) -> None:
        self.assume_yes = assume_yes
        self._journal, self._secrets, self._gate = journal, secrets, gate
        self._approver, self._adopt = approver, adopt
        self._one_at_a_time = asyncio.Lock()

    async def admit(self, call: Call, permit: Permit | None) -> Call:
        """The call, bound to the file hashes that it may act on and to the word that it runs on."""
        asks = call.verdict.decision == "ask"
        if permit is None or (asks and not self._holds(permit.grant.how)):
            permit = await self._permit(call, asks=asks)
        if (action := permit.action) is None:
            if not call.operation.files:
                return replace(call, grant=permit.grant) if asks else call
            action = await self._freeze(call, shown=False)
        if (action.op, action.input, action.subjects) != (
            call.operation.name,
            call.arguments,
            call.subjects,
        ):
            raise Denied(f"the approval is stale: {action.op} now leads elsewhere than was shown")
        return replace(call, changes=action.changes, grant=permit.grant if asks else BY_POLICY)

    async def obtain(self, site: CallSite, actions: tuple[Action, ...], *, renew: bool) -> Receipt:
        """The receipt for these actions, asking for it if need be. Parks if nobody answers.

        With `renew`, one that was issued in another session, under another policy or by another
        process's `--yes` is asked for again.
        """
        step = site.step
        receipt = self._journal.find(Receipt, step)
        if receipt and not (renew and self._has_lapsed(receipt)):
            return receipt
        stop_if_cancelled(self._journal, site)
        with site.waiting_for_a_person():
            async with self._one_at_a_time:
                if not any(self._asks(site, action) for action in actions):
                    return self.issue(step, actions, Review(True, BY_POLICY.by), "policy")
                if self.assume_yes:
                    return self.issue(step, actions, Review(True, _BY_YES.by), "yes")
                return self.issue(step, actions, await self._ask(site, actions))

    def issue(
        self, step: str, actions: tuple[Action, ...], review: Review, how: How = "person"
    ) -> Receipt:
        journal, gate = self._journal, self._gate
        asked = journal.find(Asked, step)
        receipt = Receipt(
            step,
            review.approved,
            how,
            review.by,
            batch=digest(actions),
            session=journal.session,
            run=journal.run,
            caller=gate.caller.name,
            policy=gate.policy.digest(),
            waited_ms=now_ms() - asked.at if asked else 0,
            reason=self._secrets.redact(review.reason),
        )
        journal.append(receipt, sync=asked is not None)
        return receipt

    async def _permit(self, call: Call, *, asks: bool) -> Permit:
        """A call that no batch's receipt covers is approved as a batch of one."""
        asked = self._journal.find(Asked, call.site.step)
        if asked and isinstance(asked.request, Approval):
            (action,) = asked.request.actions
        elif not asks or self.assume_yes:
            return Permit(_BY_YES if asks else BY_POLICY)
        else:
            action = await self._freeze(call, shown=True)
        receipt = await self.obtain(call.site, (action,), renew=True)
        if not receipt.approved:
            raise Denied(f"{action.op} was refused: {refusal_of(receipt)}")
        return Permit(Grant(receipt.how, receipt.by), action)

    async def _freeze(self, call: Call, *, shown: bool) -> Action:
        (action,) = await self._gate.freeze([call], shown=shown)
        if action.refusal:
            raise action.refusal.error()
        return action

    def _holds(self, how: How) -> bool:
        """Whether that word answers an `ask` in this process."""
        return how == "person" or (how == "yes" and self.assume_yes)

    def _has_lapsed(self, receipt: Receipt) -> bool:
        journal = self._journal
        if journal.replaying:
            return False
        if receipt.session != journal.session or (receipt.how == "yes" and not self.assume_yes):
            return True
        return receipt.approved and receipt.policy != self._gate.policy.digest()

    async def _ask(self, site: CallSite, actions: tuple[Action, ...]) -> Review:
        journal, step = self._journal, site.step
        if not journal.is_waiting(step):
            journal.append(Asked(step, Approval(actions)))
        if self._approver is None:
            raise Parked
        rules = self._always(site, actions)
        request = Request(
            journal.session, step, self._gate.caller.name, actions, tuple(map(str, rules))
        )
        try:
            review = await self._approver.review(request)
        except Exception as error:  # No flow catches this, and the request stays open.
            raise FluxError(f"the approver raised {type(error).__name__}: {error}") from error
        if review is None:
            raise Parked
        if not isinstance(review, Review):
            raise FluxError(f"the approver gave {type(review).__name__}, not a Review or None")
        if review.approved and review.always and rules:
            self._adopt(rules)
        return review

    def _asks(self, site: CallSite, action: Action) -> bool:
        """Judged afresh, since the run may have been resumed under other rules."""
        if action.refusal:
            return False
        if is_repeat(action):
            return True
        operation = _operation(site, action)
        return not operation or self._gate.decide(operation, action.subjects).decision != "allow"

    def _always(self, site: CallSite, actions: Sequence[Action]) -> list[Rule]:
        """The narrowest rules that allow the actions, or none where a stricter one would win."""
        gate = self._gate
        if self._journal.opened.agent:  # A rule for its tool would cover all of that name.
            return []
        asking = [
            (_operation(site, action), action) for action in actions if self._asks(site, action)
        ]
        calls = [(operation, action.subjects) for operation, action in asking if operation]
        if len(calls) < len(asking) or any(map(is_repeat, actions)):
            return []
        texts: list[str] = []
        for operation, subjects in calls:
            unsettled = (s for s in subjects if gate.decide(operation, [s]).decision == "ask")
            texts += [rule_for(operation.name, s) for s in unsettled] or [operation.name]
        rules = [parse_rule(text, "allow", "an earlier approval") for text in dict.fromkeys(texts)]
        policy = gate.policy.adding(rules)
        verdicts = (decide(policy, gate.caller, *call) for call in calls)
        return rules if all(verdict.decision == "allow" for verdict in verdicts) else []


def _operation(site: CallSite, action: Action) -> Operation | None:
    """As it was called: a flow can add to an operation's effects. A `confirm` has none."""
    operation = site.operations.get(action.op) if action.op != CONFIRM else None
    return operation and replace(operation, effects=frozenset(action.effects))


def refusal_of(receipt: Receipt) -> str:
    return f"{receipt.by} did not approve it" + (f": {receipt.reason}" if receipt.reason else "")
