"""Batches: calls frozen in order, approved together, and run once under their receipt.

A flow holds a batch and a receipt as plain values, which it could alter. So they are accepted only
if they equal the journal's records.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.approval import Approvals, Permit, refusal_of
from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.dispatcher import Dispatcher
from flux.envelope.gate import Gate
from flux.envelope.operation import Call, Operation
from flux.envelope.site import CallSite
from flux.envelope.steering import STEERED, Steering
from flux.exceptions import Denied, Divergence, RunError
from flux.journal.journal import Journal
from flux.journal.records import (
    Action,
    Executed,
    Failure,
    Finished,
    Frozen,
    Grant,
    Receipt,
    Record,
    Spent,
    Started,
    ToolUse,
)
from flux.secrets.registry import Secrets
from flux.values import Json, Object, digest

SKIPPED = Failure("skipped", "not run, because an earlier action in its batch did not succeed")


class Proposal(Struct, frozen=True):
    """A call that a model or a flow wants to make, not yet authorized."""

    op: str
    input: Object
    use: ToolUse | None = None
    refusal: Failure | None = None  # Set if the call is already known to be invalid.


def _spends_a_batch(record: Record) -> bool:
    return isinstance(record, Spent) and not record.refusal


class Batches:
    def __init__(
        self,
        journal: Journal,
        secrets: Secrets,
        gate: Gate,
        approvals: Approvals,
        dispatcher: Dispatcher,
        steering: Steering,
    ) -> None:
        self._journal, self._secrets, self._gate = journal, secrets, gate
        self._approvals, self._dispatcher, self._steering = approvals, dispatcher, steering
        self._operations: dict[str, Mapping[str, Operation]] = {}
        """The operations that were in scope where each batch was frozen, by its step."""
        self._spent = {cast(Spent, each).batch for each in journal.filtered(_spends_a_batch)}

    @property
    def unspent(self) -> list[str]:
        """The steps of the batches that this pass has frozen, and that may yet run."""
        return [step for step in self._operations if step not in self._spent]

    async def freeze(
        self, site: CallSite, proposals: Sequence[Proposal], *, independent: bool = False
    ) -> Object:
        self._operations[site.step] = site.operations
        frozen = self._journal.find(Frozen, site.step)
        if frozen is None:
            stop_if_cancelled(self._journal, site)
            frozen = Frozen(
                site.step, await self._actions(site, proposals, independent), independent
            )
            self._journal.append(frozen)
        return _batch_value(frozen)

    async def approve(self, site: CallSite, batch: Json) -> Object:
        frozen = self._frozen(batch)
        if frozen is None:
            raise Denied("the batch has changed since it was frozen")
        review = self._site_of(frozen, site).at("review")
        # Once the run has continued past a receipt, it must get that same receipt again.
        renew = self._journal.is_latest(review.step)
        return _receipt_value(await self._approvals.obtain(review, frozen.actions, renew=renew))

    async def execute(self, site: CallSite, batch: Json, presented: Json) -> Object:
        """Run the actions in order until one fails, and report on each.

        In a model's batch, a command's exit code counts as well: the model cannot look at it first.
        """
        since = time.monotonic()
        frozen, receipt = self._redeem(site, batch, presented)
        site = self._site_of(frozen, site)
        # A fork replays the actions that are done, and must ask again for each of the others.
        is_ours = receipt.session == self._journal.session
        grant = Grant(receipt.how, receipt.by) if is_ours else None
        stop = None if receipt.approved else Failure("denied", refusal_of(receipt))
        reports, after_exit = [], None
        for index, action in enumerate(frozen.actions):
            here = site.at(f"action:{index}", action.use)
            refusal = stop or action.refusal
            if after_exit and not refusal and not self._has_run(here):
                refusal = after_exit
            if not refusal and self._steering.stops(action.use) and not self._has_run(here):
                refusal = stop = STEERED
            report = await self._run_action(here, action, grant, refusal)
            reports.append({"op": action.op} | report)
            if report["status"] != "done" and stop is None and not frozen.independent:
                stop = after_exit or SKIPPED
            if action.use and not frozen.independent:
                after_exit = after_exit or _failed_command(action, report)
        statuses = [report["status"] for report in reports]
        if self._journal.find(Executed, site.step) is None:
            done, skipped = statuses.count("done"), statuses.count("skipped")
            duration = round((time.monotonic() - since) * 1000)
            failed = len(statuses) - done - skipped
            self._journal.append(Executed(site.step, done, failed, skipped, duration))
        return {"ok": all(status == "done" for status in statuses), "actions": reports}

    def _has_run(self, site: CallSite) -> bool:
        """Whether the journal shows that the action ran. 0.1.0 went on after a failed command."""
        find = self._journal.find
        finished = find(Finished, site.step)
        return bool(find(Started, site.step) or (finished and not finished.error))

    async def _run_action(
        self, site: CallSite, action: Action, grant: Grant | None, refusal: Failure | None
    ) -> Object:
        permit, dispatcher = Permit(grant, action) if grant else None, self._dispatcher
        if refusal is None:
            if (operation := site.operations.get(action.op)) is None:
                raise Divergence.at(site.step, action.op, "there is no such operation")
            try:
                value = await dispatcher.dispatch(site, operation, action.input, permit)
            except RunError as error:
                refusal = Failure.of(error)
            else:
                return {"status": "done", "value": value}
        failure = dispatcher.refuse(site, action.op, action.input, refusal)
        status = failure.kind if failure.kind in ("denied", "skipped") else "failed"
        return {"status": status, "error": failure.message}

    async def _actions(
        self, site: CallSite, proposals: Sequence[Proposal], independent: bool
    ) -> tuple[Action, ...]:
        """The proposals as actions. One that is sure to fail or be skipped gets a refusal."""
        checked: list[Call | Failure] = []
        for proposal in proposals:
            checked.append(await self._authorize(site, proposal))
            if isinstance(checked[-1], Failure) and not independent:
                break
        calls = [call for call in checked if isinstance(call, Call)]
        shown = any(self._approvals.asks_a_person(call.verdict) for call in calls)
        frozen = iter(await self._gate.freeze(calls, shown=shown))
        actions, stop = [], None
        for proposal, call in zip_longest(proposals, checked):
            action = next(frozen) if isinstance(call, Call) else Action("", {}, refusal=call)
            if refusal := stop or action.refusal:
                input = self._secrets.redact(proposal.input)
                action = Action(proposal.op, input, proposal.use, refusal)
                stop = None if independent else SKIPPED
            actions.append(action)
        return tuple(actions)

    async def _authorize(self, site: CallSite, proposal: Proposal) -> Call | Failure:
        gate, redact = self._gate, self._secrets.redact
        try:
            if proposal.refusal:
                raise proposal.refusal.error()
            site = replace(site, use=proposal.use)
            return await gate.authorize(site, site.operations[proposal.op], redact(proposal.input))
        except RunError as error:
            return Failure(error.kind, redact(str(error)))

    def _redeem(self, site: CallSite, batch: Json, presented: Json) -> tuple[Frozen, Receipt]:
        """Use up the receipt. After a resume, only this step may present it again."""
        journal = self._journal
        frozen, receipt = self._frozen(batch), journal.find(Receipt, _id(presented))
        spent = journal.find(Spent, site.step)
        if spent is None:
            refusal = self._why_refused(frozen, receipt, presented)
            spent = Spent(site.step, _id(presented), _id(batch), refusal)
            journal.append(spent)
        if spent.refusal or frozen is None or receipt is None:
            raise Denied(f"the receipt is refused: {spent.refusal}")
        self._spent.add(frozen.step)
        return frozen, receipt

    def _why_refused(
        self, frozen: Frozen | None, receipt: Receipt | None, presented: Json
    ) -> str | None:
        gate = self._gate
        if receipt is None or presented != _receipt_value(receipt):
            return "it was not issued in this run, or has been changed"
        if receipt.session != self._journal.session:
            return "it was issued in another session"
        if frozen is None or digest(frozen.actions) != receipt.batch:
            return "it is for another batch, or the batch has changed"
        if frozen.step in self._spent:
            return "it, or another for the same batch, has been used already"
        if receipt.caller != gate.caller.name:
            return f"it was issued to {receipt.caller}"
        if receipt.approved and receipt.policy != gate.policy.digest():
            return "it is stale: the policy has changed since it was issued"
        return None

    def _site_of(self, frozen: Frozen, site: CallSite) -> CallSite:
        return site.with_operations(self._operations.get(frozen.step, site.operations))

    def _frozen(self, batch: Json) -> Frozen | None:
        frozen = self._journal.find(Frozen, _id(batch))
        return frozen if frozen and batch == _batch_value(frozen) else None


def _failed_command(action: Action, report: Object) -> Failure | None:
    """Why the later actions are skipped, if this one ran a command that failed."""
    match report.get("value"):
        case {"exit_code": int(code)} if code and "process" in action.effects:
            problem = f"not run, because an earlier command in its batch exited with code {code}"
            return Failure(SKIPPED.kind, problem)
    return None


def _id(value: Json) -> str:
    return str(value.get("id")) if isinstance(value, dict) else ""


def _batch_value(frozen: Frozen) -> Object:
    actions = [{"op": action.op, "input": action.input} for action in frozen.actions]
    return {"id": frozen.step, "digest": digest(frozen.actions), "actions": actions}


def _receipt_value(receipt: Receipt) -> Object:
    fields = ("approved", "by", "reason", "batch", "session", "run", "caller", "policy")
    return {"id": receipt.step} | {name: getattr(receipt, name) for name in fields}
