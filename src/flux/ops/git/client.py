"""The git client of the git operations. A read runs no other program, and a change is confined.

A change runs hooks and filters, so the gate confines it wherever it would confine a process.
"""

from collections.abc import Sequence
from posixpath import relpath

from flux.envelope.confinement import UNCONFINED, is_confined
from flux.envelope.operation import Aborted, Call
from flux.envelope.recording import recorded
from flux.envelope.secret_files import register_changed
from flux.exceptions import Denied, Interrupted, LimitReached, RunError
from flux.ops.process.outputs import printed, shortened, streams
from flux.ops.process.sandboxing import with_limits
from flux.system.commands import Command, Exit, Killed, Sandbox
from flux.system.git import HAZARD, Mode
from flux.system.workspace import is_outer

_READ_SECS = 120
_CHANGE_SECS = 600
_SANDBOXED = "it ran in the sandbox, which hides the home folder and keeps git's settings read-only"


def literal(path: str, *magic: str) -> str:
    """The pathspec for exactly this path."""
    return f":({','.join(('literal', *magic))}){path}"


class Git:
    """Runs git commands for one call of an operation."""

    def __init__(self, call: Call) -> None:
        self._call, self._run = call, call.run
        settings, confined = call.run.settings, is_confined(call)
        if not call.operation.runs_commands:  # A listing of files for the prompt, judged as `glob`.
            confined = settings.confines(assume_yes=call.run.approvals.assume_yes)
        self._sandbox = settings.sandbox if confined else None
        self._read_sandbox: Sandbox | None = None
        self._always_confined = False
        self.folder = "."
        """Where git runs, from the workspace. The names that git gives start there."""
        self.prefix = ""
        """The path from the top of the work tree to that folder."""

    @classmethod
    async def open(cls, call: Call) -> "Git":
        git = cls(call)
        if repo := call.arguments.get("repo"):
            git.folder = (await call.run.system.resolve(repo))[-1]
        if not call.operation.is_read:
            git._always_confined = (await call.run.system.describe()).confines
        await git._locate()
        await git._register_new_secrets()
        return git

    async def path_of(self, name: str) -> str | None:
        """The workspace's name for a file that git has named, if operations may access it."""
        try:
            resolve = self._run.system.resolve
            real = (await resolve(f"{self.folder}/{name}", follow=False))[-1]
        except Denied:
            return None
        return name if self.folder == "." else real

    async def name_of(self, path: str) -> str:
        """Git's name for a resolved path."""
        if self.folder != ".":
            root = (await self._run.system.describe()).workspace
            name = relpath(f"{root}/{path}", f"{root}/{self.folder}")
        else:
            name = path
        if is_outer(name):
            where = "the workspace" if self.folder == "." else f"'{self.folder}'"
            raise Denied(f"'{path}' is outside {where}; give a folder that holds it as `repo`")
        return name

    @property
    def confined(self) -> bool:
        return self._sandbox is not None or self._always_confined

    async def show(self, *arguments: str) -> str:
        """Run a read, and return its redacted output."""
        return self._stdout(self._checked(arguments, await self._read(arguments)))

    async def query(self, *arguments: str, separator: str = "\0") -> list[str]:
        """Run a read, and split its complete output into fields."""
        output = self._checked(arguments, await self._read(arguments)).stdout
        if output.omitted:
            raise LimitReached(f"git {arguments[0]} lists too many files to check; narrow the call")
        return (output.head + output.tail).decode(errors="surrogateescape").split(separator)[:-1]

    async def blob(self, name: str) -> bytes:
        """A file's content, by git's name for one version of it. Empty if there is none."""
        output = (await self._read(("cat-file", "blob", name))).stdout
        if output.omitted:
            raise LimitReached(f"{name} is too large to search for secrets; narrow the call")
        return output.head + output.tail

    async def succeeds(self, *arguments: str) -> bool:
        return (await self._read(arguments)).code == 0

    async def setting(self, key: str, *options: str, mode: Mode = "read") -> str:
        arguments = ("config", *options, "--default", "", "--get", key)
        command = Command(("git", *arguments), self.folder, timeout=_READ_SECS, git=mode)
        return self._stdout(self._checked(arguments, await self._run.system.run(command)))

    async def require_trust(self, mode: Mode, need: str, fix: str) -> None:
        """Refuse what needs something that the sandbox withholds from the workspace's programs."""
        if self.confined and (hazard := await self.setting(HAZARD, mode=mode)):
            otherwise = (
                "start the server with --no-sandbox"
                if self._always_confined
                else f"give `{UNCONFINED}` a reason, for a person to approve"
            )
            raise Denied(
                f"{need}, which the sandbox withholds because {hazard} could run the workspace's"
                f" code; {fix}, or {otherwise}"
            )

    async def change(self, *arguments: str, stdin: bytes = b"", mode: Mode = "write") -> str:
        """Run a command that changes the repository, and return the output of git and its hooks."""
        await self._check_process_denial(arguments[0], mode)
        command = Command(
            ("git", *arguments),
            self.folder,
            inherit=self._run.settings.inherit,
            stdin=stdin,
            timeout=_CHANGE_SECS,
            sandbox=await with_limits(self._call, self._sandbox),
            git=mode,
        )
        try:
            async with recorded(self._call, command):
                exit = await self._run.system.run(command)
        except Killed as killed:
            await self._register_new_secrets()
            raise Aborted(self._output(killed.exit)) from None
        await self._register_new_secrets()
        where = f" ({_SANDBOXED})" if self.confined else ""
        if exit.timed_out:
            late = f"git {arguments[0]} timed out after {_CHANGE_SECS} s"
            message = f"{late}{where}, and may have taken effect"
            raise Interrupted(f"{message}\n{self._output(exit)}".rstrip())
        return self._output(self._checked(arguments, exit, where))

    async def _register_new_secrets(self) -> None:
        """A patch, a commit's message or a hook may quote what a secret file holds."""
        await register_changed(self._run.system, self._run.gate.policy, self._run.secrets)

    async def _check_process_denial(self, verb: str, mode: Mode) -> None:
        gate = self._run.gate
        denials = (
            rule
            for rule in gate.policy.rules
            if rule.decision == "deny"
            and rule.caller in (None, gate.caller.name)
            and rule.matches("proc.run", None)
        )
        if (rule := next(denials, None)) and (hazard := await self.setting(HAZARD, mode=mode)):
            raise Denied(
                f"git {verb} could run the workspace's code through {hazard}, and processes are"
                f" denied (deny {rule} in {rule.origin}); run git yourself"
            )

    async def _locate(self) -> None:
        system = self._run.system
        # Settings that the workspace can edit could gain a filter after the filters were listed.
        if self._sandbox and await self.setting(HAZARD) and not await system.sandbox_problem():
            self._read_sandbox = self._sandbox
        where = ("rev-parse", "--is-inside-work-tree", "--show-prefix")
        inside, self.prefix, *_ = await self.query(*where, separator="\n")
        if inside != "true":
            raise Denied(
                "the workspace is not in its repository's work tree; see core.worktree and"
                " core.bare in git's settings"
            )

    async def _read(self, arguments: Sequence[str]) -> Exit:
        return await self._run.system.run(
            Command(
                ("git", *arguments),
                self.folder,
                timeout=_READ_SECS,
                sandbox=self._read_sandbox,
                git="read",
            )
        )

    def _checked(self, arguments: Sequence[str], exit: Exit, where: str = "") -> Exit:
        verb = next(word for word in arguments if not word.startswith("-") and "=" not in word)
        if exit.timed_out:
            raise RunError(
                f"git {verb} timed out after {_READ_SECS} s\n{self._output(exit)}".rstrip()
            )
        if exit.code:
            raise RunError(f"git {verb} failed{where}: {self._output(exit) or f'exit {exit.code}'}")
        return exit

    def _output(self, exit: Exit) -> str:
        return shortened(printed(exit, self._run.secrets), is_recorded=False).rstrip()

    def _stdout(self, exit: Exit) -> str:
        return str(streams(exit, self._run.secrets)["stdout"]).removesuffix("\n")
