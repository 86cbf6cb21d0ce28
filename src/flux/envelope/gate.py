"""Validates and authorizes calls, and freezes them for approval. Nothing here has an effect."""

from collections.abc import Sequence

from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.envelope.policy import Caller, Policy, Verdict, decide
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.envelope.validation import check_arguments
from flux.exceptions import Denied
from flux.journal.records import Action, Failure, Started, Subject
from flux.system.base import System
from flux.values import Object


class Gate:
    """`policy` is replaced only when a person answers "always"."""

    def __init__(self, run: Run, caller: Caller, policy: Policy) -> None:
        self._run = run
        self._caller = caller
        self.policy = policy

    @property
    def caller(self) -> Caller:
        return self._caller

    def judge(self, operation: Operation, subjects: Sequence[Subject]) -> Verdict:
        return decide(self.policy, self._caller, operation, subjects)

    def offers(self, site: Site, operation: Operation) -> bool:
        """Whether some call of it could be permitted here."""
        return _in_scope(site, operation) and self.judge(operation, ()).decision != "deny"

    async def examine(self, site: Site, operation: Operation, arguments: Object) -> Call:
        """The call, if it is valid and not denied."""
        if not _in_scope(site, operation):
            raise Denied(f"{operation.name} is not among the tools allowed here")
        arguments = check_arguments(operation.name, operation.schema, arguments)
        written = operation.subjects(arguments) if operation.subjects else ()
        subjects, paths = await resolve(self._run.system, operation, list(written))
        verdict = self.judge(operation, subjects)
        if verdict.decision == "deny":
            on = f" on {', '.join(dict.fromkeys(paths))}" if paths else ""
            raise Denied(f"{operation.name}{on} is denied ({verdict.rule})")
        return Call(operation, arguments, site, self._run, subjects, paths, verdict)

    def reenter(self, site: Site, operation: Operation, started: Started) -> Call:
        """The call of a container that was authorized when it was first entered."""
        arguments = check_arguments(operation.name, operation.schema, started.input)
        return Call(operation, arguments, site, self._run, (), {}, Verdict("allow", started.rule))

    async def freeze(self, calls: Sequence[Call], *, shown: bool) -> list[Action]:
        """The calls as actions, each bound to the files as the ones before it will leave them.

        Actions that will be `shown` to a person carry their diffs.
        """
        steps = [files.action(call) for call in calls if (files := call.operation.files)]
        rehearsals = iter(await self._run.system.rehearse(steps, whole=shown) if steps else ())
        actions = []
        for call in calls:
            action = Action(
                call.operation.name,
                call.arguments,
                call.site.use,
                subjects=call.subjects,
                risk=call.operation.risk,
                asks=call.verdict.decision == "ask",
                rule=call.verdict.rule,
            )
            if call.operation.files:
                rehearsal = next(rehearsals)
                action = replace(action, changes=rehearsal.changes)
                if rehearsal.problem:
                    problem = self._run.secrets.redact(rehearsal.problem)
                    action = replace(action, refusal=Failure("failed", problem))
                elif shown:
                    from flux.envelope.diffs import diff

                    action = replace(action, diff=diff(rehearsal.contents, self._run.secrets))
            actions.append(action)
        return actions


async def resolve(
    system: System, operation: Operation, written: Sequence[Subject]
) -> tuple[tuple[Subject, ...], dict[str, str]]:
    """The subjects under every name that they go by, and the real path of each as written."""
    follow = operation.files is None or operation.files.follow
    names = {subject.name: await system.resolve(subject.name, follow=follow) for subject in written}
    subjects = (Subject(subject.kind, name) for subject in written for name in names[subject.name])
    return tuple(dict.fromkeys(subjects)), {path: known[-1] for path, known in names.items()}


def _in_scope(site: Site, operation: Operation) -> bool:
    return operation.internal or site.scope is None or operation.name in site.scope
