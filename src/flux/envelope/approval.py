"""Approvals: asks about calls whose verdict is `ask`, and records each answer as a receipt."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.confinement import CONFINED
from flux.envelope.expiry import EXPIRED_BY, has_expired
from flux.envelope.fork_repeats import is_repeat
from flux.envelope.gate import Gate
from flux.envelope.operation import BY_POLICY, Call, Operation
from flux.envelope.policy import Policy, Verdict
from flux.envelope.rules import Rule, parse_rule, rule_for
from flux.envelope.site import CallSite
from flux.exceptions import Denied, FluxError
from flux.journal.journal import Journal, Parked
from flux.journal.records import (
    CONFIRM,
    DURING,
    Action,
    Approval,
    Asked,
    Grant,
    How,
    Receipt,
    Started,
    now_ms,
)
from flux.journal.views.irreversible import why_irreversible
from flux.secrets.registry import Secrets
from flux.values import digest

_BY_YES = Grant("yes", "--yes")


class Permit(Struct, frozen=True):
    """Permission for one call."""

    grant: Grant
    action: Action | None = None  # The snapshot that was approved, if any.


class Request(Struct, frozen=True):
    """The actions that an approver is asked about."""

    session: str
    step: str
    caller: str
    actions: tuple[Action, ...]
    always: tuple[str, ...] = ()
    """The rules that would allow these actions from now on, if any would."""

    @property
    def cannot_undo(self) -> dict[int, str]:
        """Why `flux undo` could not reverse an action, by its index in `actions`."""
        reasons = enumerate(map(why_irreversible, self.actions))
        return {index: why for index, why in reasons if why}


class Review(Struct, frozen=True):
    """An approver's answer."""

    approved: bool
    by: str
    reason: str | None = None
    """Shown to the model."""
    always: bool = False
    """Whether to adopt the rules in `Request.always`."""


@runtime_checkable
class Approver(Protocol):
    """A person or a program that approves or refuses actions."""

    async def review(self, request: Request) -> Review | None:
        """Answer now, or give None to park the run until someone does."""


class Approvals:
    """Gets and records one run's approvals. No approval overrides a denial."""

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

    @property
    def has_approver(self) -> bool:
        return self._approver is not None

    def asks_a_person(self, verdict: Verdict) -> bool:
        return verdict.decision == "ask" and bool(verdict.needs_person or not self.assume_yes)

    async def admit(self, call: Call, permit: Permit | None) -> Call:
        """The approved call, bound to its grant and to the file hashes that it may act on."""
        asks = call.verdict.decision == "ask"
        needs_person, operation = call.verdict.needs_person, call.operation
        is_plain = not (
            permit or asks or needs_person or operation.files or operation.runs_commands
        )
        if is_plain and self._journal.find(Asked, call.site.step) is None:
            return call  # Nothing to approve, and nothing to bind it to.
        call = self._still_confined(call, permit)
        if (
            permit is None
            or (asks and not self._is_valid(permit.grant.how))
            or (needs_person and not _is_by_a_person(permit))
        ):
            permit = await self._permit(call, asks=asks)
            call = self._still_confined(call, permit)
        if needs_person and not _is_by_a_person(permit):
            raise Denied(f"the approval is stale: it did not say that {needs_person}")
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
        receipt = self._journal.find(Receipt, site.step)
        if receipt and not (renew and self._has_expired(receipt)):
            return receipt
        return await self._new_receipt(site, actions)

    async def _new_receipt(self, site: CallSite, actions: tuple[Action, ...]) -> Receipt:
        step = site.step
        stop_if_cancelled(self._journal, site)
        with site.waiting_for_a_person():
            async with self._one_at_a_time:
                if not (asking := await self._asking(site, actions)):
                    return self.issue(step, actions, Review(True, BY_POLICY.by), "policy")
                if self.assume_yes and not any(action.needs_person for action in asking):
                    return self.issue(step, actions, Review(True, _BY_YES.by), "yes")
                return self.issue(step, actions, await self._ask(site, actions))

    async def ask_during(
        self, call: Call, topic: str, operation: Operation, action: Action
    ) -> Receipt | None:
        """Ask a person while the call's effect is under way, under `--yes` too.

        The run cannot park there, so with nobody to answer this gives None.
        """
        if self._approver is None:
            return None
        site = call.site.at(f"{DURING}/{topic}").with_operations({operation.name: operation})
        with site.waiting_for_a_person():
            async with self._one_at_a_time:
                try:
                    return self.issue(site.step, (action,), await self._ask(site, (action,)))
                except Parked:
                    return None
                finally:
                    self._journal.withdraw(site.step)

    def issue(
        self, step: str, actions: tuple[Action, ...], review: Review, how: How = "person"
    ) -> Receipt:
        """Record the answer. Whatever it is, a request that has expired is refused."""
        journal, gate = self._journal, self._gate
        asked = journal.find(Asked, step)
        if self._is_too_late(step):
            review, how = Review(False, EXPIRED_BY), "person"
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
            question=None if asked else _question_of(actions),
        )
        journal.append(receipt, sync=asked is not None)
        return receipt

    def _is_too_late(self, step: str) -> bool:
        journal = self._journal
        if journal.replaying or not journal.is_waiting(step):
            return False
        asked = journal.find(Asked, step)
        return asked is not None and has_expired(journal.opened, asked)

    def _still_confined(self, call: Call, permit: Permit | None) -> Call:
        """What was approved or started as confined stays so, whatever has changed since."""
        if not call.operation.runs_commands:
            return call
        started = self._journal.find(Started, call.site.step)
        was_started = started and (started.confined or self._was_confined_by_yes(call, started))
        was_approved = permit and permit.action and permit.action.confined
        return replace(call, confinement=CONFINED) if was_started or was_approved else call

    def _was_confined_by_yes(self, call: Call, started: Started) -> bool:
        """0.1.0 recorded only that `--yes` had approved the command."""
        is_exempt = call.run.settings.no_sandbox or call.confinement.search_path
        return started.unattended and not is_exempt

    async def _permit(self, call: Call, *, asks: bool) -> Permit:
        """A call that no batch's receipt covers is approved as a batch of one."""
        asked = self._journal.find(Asked, call.site.step)
        if asked and isinstance(asked.request, Approval):
            (action,) = asked.request.actions
        elif not self.asks_a_person(call.verdict):
            return Permit(_BY_YES if asks else BY_POLICY)
        else:
            action = await self._freeze(call, shown=True)
        earlier = self._journal.find(Receipt, call.site.step)
        if asks and earlier and earlier.how == "policy" and not self._journal.replaying:
            receipt = await self._new_receipt(call.site, (action,))  # A wider mode gave that one.
        else:
            receipt = await self.obtain(call.site, (action,), renew=True)
        if not receipt.approved:
            raise Denied(f"{action.op} was refused: {refusal_of(receipt)}")
        return Permit(Grant(receipt.how, receipt.by), action)

    async def _freeze(self, call: Call, *, shown: bool) -> Action:
        (action,) = await self._gate.freeze([call], shown=shown)
        if action.refusal:
            raise action.refusal.error()
        return action

    def _is_valid(self, how: How) -> bool:
        """Whether this kind of approval is valid here. `--yes` does not outlive its process."""
        return how == "person" or (how == "yes" and self.assume_yes)

    def _has_expired(self, receipt: Receipt) -> bool:
        journal = self._journal
        if journal.replaying:
            return False
        if receipt.session != journal.session or (receipt.how == "yes" and not self.assume_yes):
            return True
        return receipt.approved and receipt.policy != self._gate.policy.digest()

    async def _ask(self, site: CallSite, actions: tuple[Action, ...]) -> Review:
        journal, step = self._journal, site.step
        if self._is_too_late(step):
            return Review(False, EXPIRED_BY)
        if not journal.is_waiting(step):
            journal.append(Asked(step, Approval(actions)))
        if self._approver is None:
            raise Parked
        rules = await self._rules_for_always(site, actions)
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
        if review.approved and review.always and rules and not self._is_too_late(step):
            self._adopt(rules)
        return review

    async def _asking(
        self, site: CallSite, actions: Sequence[Action], policy: Policy | None = None
    ) -> list[Action]:
        """The actions that need approval now: a resumed run may have other rules."""

        async def asks(action: Action) -> bool:
            operation = _operation(site, action)
            if operation is None:
                return True
            verdict, _ = await self._gate.judge(operation, action.input, action.subjects, policy)
            if verdict.decision == "allow":
                return is_repeat(action) or action.needs_person is not None
            return verdict.decision == "ask"

        return [action for action in actions if not action.refusal and await asks(action)]

    async def _rules_for_always(self, site: CallSite, actions: Sequence[Action]) -> list[Rule]:
        """The rules that allow the actions from now on, or none where they would not."""
        gate = self._gate
        if self._journal.opened.agent:  # A rule would cover every program's tool of that name.
            return []
        if self._journal.opened.mode == "undo":  # It would let the model write those files too.
            return []
        texts: list[str | None] = []
        for action in await self._asking(site, actions):
            if (operation := _operation(site, action)) is None:
                return []
            texts += [
                rule_for(operation.name, subject)
                for subject in action.subjects
                if not subject.is_path or gate.decide(operation, [subject]).decision == "ask"
            ] or [operation.name]
        rules = [
            parse_rule(it, "allow", "an earlier approval") for it in dict.fromkeys(texts) if it
        ]
        return [] if await self._asking(site, actions, gate.policy.adding(rules)) else rules


def _question_of(actions: Sequence[Action]) -> str | None:
    return next((each.input.get("message") for each in actions if each.op == CONFIRM), None)


def _is_by_a_person(permit: Permit) -> bool:
    """Whether a person approved the call, having been told that only a person could."""
    was_told = permit.action is None or permit.action.needs_person is not None
    return permit.grant.how == "person" and not permit.grant.unattended and was_told


def _operation(site: CallSite, action: Action) -> Operation | None:
    """The action's operation, with any effects that the flow added. A `confirm` has none."""
    operation = site.operations.get(action.op) if action.op != CONFIRM else None
    return operation and replace(operation, effects=frozenset(action.effects))


def refusal_of(receipt: Receipt) -> str:
    if receipt.by == EXPIRED_BY:
        return "the request expired before anyone approved it"
    return f"{receipt.by} did not approve it" + (f": {receipt.reason}" if receipt.reason else "")
