"""The gate: validates and authorizes calls, and freezes them for approval. It has no effects."""

from collections.abc import Sequence
from posixpath import normpath, relpath

from msgspec.structs import replace

from flux.envelope.confinement import NOT_CONFINED, Confinement, Confiner, is_confined, is_contained
from flux.envelope.fork_repeats import ask_if_repeated
from flux.envelope.missing_paths import with_nearest_paths
from flux.envelope.operation import Call, Operation
from flux.envelope.policy import Caller, Policy, Verdict, decide, unless_nobody_is_asked
from flux.envelope.secret_files import register_paths
from flux.envelope.seen_files import UnseenChanges
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.envelope.validation import check_arguments
from flux.exceptions import Denied, RunError
from flux.journal.records import Action, Asked, Decided, Failure, Started, Subject
from flux.system.base import DryRun, System
from flux.values import Object


class Gate:
    def __init__(self, run: RunServices, caller: Caller, policy: Policy) -> None:
        self._run = run
        self._caller = caller
        self.policy = policy  # Replaced only when a person answers "always" or sets the mode.
        self._confiner = Confiner(run)

    @property
    def caller(self) -> Caller:
        return self._caller

    def decide(self, operation: Operation, subjects: Sequence[Subject]) -> Verdict:
        return decide(self.policy, self._caller, operation, subjects)

    async def judge(
        self,
        operation: Operation,
        arguments: Object,
        subjects: Sequence[Subject],
        policy: Policy | None = None,
    ) -> tuple[Verdict, Confinement]:
        """The verdict on a whole call, and where its command would run."""
        policy = policy or self.policy
        confinement = NOT_CONFINED
        if operation.runs_commands:
            confinement = await self._confiner.decide(policy.mode, operation, arguments, subjects)
        verdict = decide(policy, self._caller, operation, subjects, confinement)
        if operation.refine and verdict.decision != "deny":
            refined = await operation.refine(self._run, arguments, verdict)
            verdict = unless_nobody_is_asked(policy, refined)
        return verdict, confinement

    def readable(self, call: Call, paths: Sequence[str]) -> list[str]:
        """The paths among a search's results that the call may read, under all their names."""
        *aliases, real = (subject.name for subject in call.subjects)
        policy = self.policy.answered(call.operation, call.subjects)

        def allowed(path: str) -> bool:
            names = [path, *(normpath(f"{alias}/{relpath(path, real)}") for alias in aliases)]
            subjects = [Subject("read", name) for name in names]
            return decide(policy, self._caller, call.operation, subjects).decision == "allow"

        operation = call.operation
        on_paths = (it for it in policy.rules if it.pattern is not None)
        if (
            aliases
            or operation.alias_of
            or any(it.may_judge_reads(operation.name) for it in on_paths)
        ):
            return [path for path in paths if path == real or allowed(path)]
        verdicts: dict[tuple[str, bool], bool] = {}

        def allowed_like_its_siblings(path: str) -> bool:
            key = path.rpartition("/")[0], policy.is_secret_file(path)
            if key not in verdicts:
                verdicts[key] = allowed(path)
            return verdicts[key]

        return [path for path in paths if path == real or allowed_like_its_siblings(path)]

    def may_offer(self, site: CallSite, operation: Operation) -> bool:
        """Whether some call of it could be permitted here, in some mode: the mode may change."""
        policy = self.policy if self.policy.mode == "ask" else replace(self.policy, mode="ask")
        verdict = decide(policy, self._caller, operation, ())
        return site.permits(operation) and verdict.decision != "deny"

    async def authorize_unresolved_read(
        self, site: CallSite, operation: Operation, arguments: Object
    ) -> Call | None:
        """The call, if it is a read that is allowed assuming that its paths have no symlinks.

        `System` checks that as it reads. This saves a round trip to a remote system.
        """
        if not operation.is_read or self._run.journal.find(Asked, site.step):
            return None
        try:
            call = await self.authorize(site, operation, arguments, assume=True)
        except Denied:
            return None
        return call if call.verdict.decision == "allow" else None

    async def authorize(
        self, site: CallSite, operation: Operation, arguments: Object, *, assume: bool = False
    ) -> Call:
        """The call, if it is valid and not denied."""
        if not site.permits(operation):
            raise Denied(f"{operation.name} is not among the tools allowed here")
        arguments = check_arguments(operation.name, operation.schema, arguments)
        written = list(operation.subjects(arguments)) if operation.subjects else []
        system = self._run.system
        subjects, paths = (
            await resolve(system, operation, written, assume=assume) if written else ((), {})
        )
        judged = operation
        if operation.needs_approval and not await self._needs_approval(site, operation, arguments):
            judged = replace(operation, default="allow")
        verdict, confinement = await self.judge(judged, arguments, subjects)
        if self._run.journal.opened.forked_from:
            verdict = ask_if_repeated(self._run.journal, site, operation, arguments, verdict)
        if verdict.decision == "ask":
            verdict = unless_nobody_is_asked(self.policy, verdict)
        if verdict.decision == "deny":
            on = f" on {', '.join(dict.fromkeys(s.name for s in written))}" if written else ""
            raise Denied(f"{operation.name}{on} is denied ({verdict.rule})")
        inside = site.entered() if operation.container else site
        return Call(
            operation,
            arguments,
            inside,
            self._run,
            subjects,
            paths,
            verdict,
            confinement=confinement,
        )

    def reenter(self, site: CallSite, operation: Operation, started: Started) -> Call:
        """The call of a container that was authorized when it was first entered."""
        arguments = check_arguments(operation.name, operation.schema, started.input)
        verdict = Verdict("allow", started.rule)
        return Call(operation, arguments, site.entered(), self._run, (), {}, verdict)

    async def freeze(self, calls: Sequence[Call], *, shown: bool) -> list[Action]:
        """The calls as actions, each bound to the files as the ones before it will leave them.

        Actions that will be `shown` to a person carry their diffs, or a guard's refusal.
        """
        subjects = (subject for call in calls for subject in call.subjects if subject.is_path)
        secret_files = {s.name for s in subjects if self.policy.is_secret_file(s.name)}
        # A diff, or the error of an edit, quotes the file.
        await register_paths(self._run.system, self._run.secrets, sorted(secret_files))
        steps = [files.action(call) for call in calls if (files := call.operation.files)]
        dry_runs = iter(await self._run.system.dry_run(steps, whole=shown) if steps else ())
        actions, unseen = [], UnseenChanges(calls)
        for index, call in enumerate(calls):
            action = self.action_of(call, call.verdict)
            if call.operation.files:
                action = await self._with_changes(call, action, next(dry_runs), shown=shown)
                if problem := await unseen.refusal(call, action.changes):
                    refusal = Failure("failed", self._run.secrets.redact(problem))
                    action = replace(action, refusal=refusal, changes=(), diff=None)
            elif shown and (failure := await self._foreseen_failure(call, calls[:index])):
                action = replace(action, refusal=failure)
            elif shown and call.operation.preview:
                action = replace(action, diff=call.operation.preview(call))
            actions.append(action)
        return actions

    def action_of(self, call: Call, verdict: Verdict) -> Action:
        """The call as an approver sees it, without its file changes."""
        return Action(
            call.operation.name,
            call.arguments,
            call.site.use,
            subjects=call.subjects,
            effects=tuple(sorted(call.operation.effects)),
            risk=call.operation.risk,
            rule=verdict.rule,
            needs_person=verdict.needs_person,
            confined=is_confined(call),
            contained=is_confined(call) and is_contained(self._run.settings.sandbox),
        )

    async def _needs_approval(
        self, site: CallSite, operation: Operation, arguments: Object
    ) -> bool:
        """The operation's own verdict. It is recorded, so each call is put to it only once."""
        journal, use = self._run.journal, site.use
        if use is None or operation.needs_approval is None:
            return True
        step = f"{use.reply}/needs_approval:{use.index}"
        if decided := journal.find(Decided, step):
            return bool(decided.value)
        if site.cancellation or journal.replaying:
            return True
        verdict = await operation.needs_approval(self._run, use, arguments)
        journal.append(Decided(step, verdict))
        return verdict

    async def _foreseen_failure(self, call: Call, earlier: Sequence[Call]) -> Failure | None:
        try:
            await self._confiner.check(call)
            if call.operation.check:
                await call.operation.check(call, earlier)
        except RunError as error:
            problem = await with_nearest_paths(call, str(error))
            return Failure(error.kind, self._run.secrets.redact(problem))
        return None

    async def _with_changes(
        self, call: Call, action: Action, dry_run: DryRun, *, shown: bool
    ) -> Action:
        secrets = self._run.secrets
        if dry_run.problem:
            kind = "denied" if dry_run.denied else "failed"
            problem = await with_nearest_paths(call, dry_run.problem)
            return replace(action, refusal=Failure(kind, secrets.redact(problem)))
        for file in dry_run.contents:
            if name := secrets.masked_over(file.before or b"", file.after or b""):
                problem = (
                    f"this would replace the secret {name} in {file.path} with its mask;"
                    " edit the text around it instead"
                )
                return replace(action, refusal=Failure("denied", problem))
        if not shown:
            return replace(action, changes=dry_run.changes)
        from flux.envelope.diffs import diff_off_loop

        diff = await diff_off_loop(dry_run.contents, secrets)
        return replace(action, changes=dry_run.changes, diff=diff)


async def resolve(
    system: System, operation: Operation, written: Sequence[Subject], *, assume: bool = False
) -> tuple[tuple[Subject, ...], dict[str, str]]:
    """The subjects under all their names, and the real path of each as written."""
    if not written:
        return (), {}
    follow = operation.files is None or operation.files.follow
    paths = (subject.name for subject in written if subject.is_path)
    names = {path: await system.resolve(path, follow=follow, assume=assume) for path in paths}
    subjects = (
        replace(subject, name=name)
        for subject in written
        for name in (names[subject.name] if subject.is_path else [subject.name])
    )
    return tuple(dict.fromkeys(subjects)), {path: known[-1] for path, known in names.items()}
