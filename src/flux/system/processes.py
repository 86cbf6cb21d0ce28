"""Runs commands. One that asks for the sandbox runs in it or not at all."""

from __future__ import annotations

import asyncio
import marshal
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux.exceptions import Denied, LimitReached, RunError
from flux.net.destinations import AskHost
from flux.system.commands import Command, Exit, Killed, Output, Sandbox, Watch
from flux.system.environment import (
    Profile,
    environment,
    find_outside,
    find_program,
    validate_command,
    within,
    without_programs_of,
)
from flux.system.git_dir import git_dir_profile
from flux.system.host_access import HostAccess
from flux.system.process_tree import Launch, ProcessTree
from flux.system.sandbox import Bubblewrap, Shared, explain_exec_error
from flux.system.sandbox_sessions import SandboxSessions
from flux.system.workspace import Workspace, work_tree_of
from flux.values import excerpt

if TYPE_CHECKING:
    from flux.net.network import Network
    from flux.system.session_network import SessionNetwork

MAX_BACKGROUND = 64
_WATCH_SECONDS = 0.1
_REST_FACTOR = 20

# The real interpreter: a virtual environment's is a link, which may lie in the workspace.
_SUPERVISOR = (
    os.path.realpath(sys.executable),
    "-I",
    "-S",
    str(Path(__file__).with_name("supervisor.py")),
)


class Processes:
    def __init__(
        self,
        workspace: Workspace,
        hidden: Sequence[Path],
        environ: Mapping[str, str],
        network: Network | None = None,
    ) -> None:
        self._workspace, self._environ = workspace, environ
        self._bubblewrap = Bubblewrap(workspace.root, hidden, environ, workspace.outer)
        home = hidden[0] if hidden else None
        self._sessions = SandboxSessions(workspace.root, home, environ, self._bubblewrap, network)
        self._access: dict[str, HostAccess] = {}
        self._foreground: set[ProcessTree] = set()
        self._background: dict[str, ProcessTree] = {}

    async def sandbox_problem(self) -> str | None:
        return await self._bubblewrap.problem()

    def network_of(self, session: str) -> SessionNetwork | None:
        return self._sessions.network_of(session)

    async def run(
        self, command: Command, watch: Watch | None = None, ask: AskHost | None = None
    ) -> Exit:
        access = HostAccess(command.sandbox or Sandbox(), ask)
        tree = await self._spawn(command, access)
        self._foreground.add(tree)
        watching = asyncio.create_task(_report_output(tree, watch)) if watch else None
        try:
            await tree.wait()
        except asyncio.CancelledError:
            tree.kill()
            with suppress(asyncio.CancelledError):
                await tree.wait()
            raise Killed(replace(tree.exit(), contacts=access.contacts)) from None
        finally:
            self._foreground.remove(tree)
            if watching:
                watching.cancel()
            await access.stop_asking()
        exit = _exit(tree, access)
        if tree.never_started():
            raise _cannot_run(command, exit.stderr.head.decode(errors="replace").strip())
        return exit

    async def start(self, command: Command) -> str:
        if sum(tree.running for tree in self._background.values()) >= MAX_BACKGROUND:
            raise LimitReached(f"{MAX_BACKGROUND} background processes are running; stop one first")
        # Random, so that an id from before a resume never names another process.
        id = f"proc-{os.urandom(6).hex()}"
        access = HostAccess(command.sandbox or Sandbox(), None)
        self._background[id], self._access[id] = await self._spawn(command, access), access
        return id

    async def poll(self, id: str, *, stop: bool) -> Exit | None:
        tree = self._background.get(id)
        if tree and stop:
            await tree.stop()
        return _exit(tree, self._access[id]) if tree else None

    async def aclose(self) -> None:
        trees = [*self._foreground, *self._background.values()]
        for tree in trees:
            tree.kill()
        for tree in trees:
            await tree.wait()
        await self._sessions.aclose()

    async def _spawn(self, command: Command, access: HostAccess) -> ProcessTree:
        validate_command(command)
        if command.sandbox and (problem := await self.sandbox_problem()):
            raise Denied(f"{excerpt(command.argv[0])} must run in the sandbox, but {problem}")
        with self._workspace.folder(command.cwd):
            cwd = os.path.normpath(self._workspace.absolute(command.cwd))
        if command.git != "read":
            self._workspace.check_worked_in(command.cwd)
        try:
            with ExitStack() as held:
                profile = self._profile(command, held)
                env = environment(command, self._workspace.root, self._environ, profile.env)
                program = self._program(command, cwd, env["PATH"])
                if command.sandbox:
                    argv = (program, *command.argv[1:])
                    # Git's profile alone says what git may reach.
                    sandbox = (
                        Sandbox(paths=command.sandbox.paths) if command.git else command.sandbox
                    )
                    shared = Shared()
                    if command.session and not command.git:
                        shared = await self._sessions.join(command, cwd, access, held)
                    env |= {name: it for name, it in shared.env.items() if name not in command.env}
                    launch = self._bubblewrap.launch(argv, cwd, env, sandbox, profile, held, shared)
                else:
                    launch = supervised(program, command.argv[1:], env | {"PWD": cwd})
                access.tree = ProcessTree(launch, cwd, command.stdin, command.timeout, held)
                return access.tree
        except (OSError, UnicodeError) as error:
            raise _cannot_run(command, str(error)) from None

    def _profile(self, command: Command, held: ExitStack) -> Profile:
        if command.git is None:
            root = self._workspace.root
            return git_dir_profile(root, self._environ) if command.sandbox else Profile()
        from flux.system.git import git_profile

        confined = held if command.sandbox else None
        is_limited = command.sandbox is not None and command.sandbox.paths.names_paths
        folders = (self._workspace.root, *self._workspace.outer.added)
        root, environ = self._git_root(command.cwd), self._environ
        if root != folders[0]:
            environ = without_programs_of(folders[0], environ)
        return git_profile(
            root, command.git, environ, confined, is_limited=is_limited, others=folders
        )

    def _git_root(self, cwd: str) -> str:
        """The workspace or the added folder whose repository git is to use in `cwd`.

        No other will do, since a command could have made its `.git`.
        """
        folder, root = os.path.normpath(self._workspace.absolute(cwd)), self._workspace.root
        if folder == root:
            return root
        added, top = self._workspace.outer.added, work_tree_of(folder)
        is_beneath = any(folder != it and within(folder, it) for it in (root, *added))
        if not is_beneath or within(root, folder) or (top == folder and folder in added):
            if top == work_tree_of(root):
                return root
            if folder in added:
                return folder
        raise Denied(
            f"git does not run in '{cwd}': leave `repo` out, or if that is another repository, have"
            " the user add it with --add-dir"
        )

    def _program(self, command: Command, cwd: str, path: str) -> str:
        if command.git is None:
            return find_program(command.argv[0], cwd, path)
        if program := find_outside(command.argv[0], self._workspace.root, self._environ):
            return program
        raise RunError("cannot run git: there is no such program outside the workspace; install it")


async def _report_output(tree: ProcessTree, watch: Watch) -> None:
    """Report new output to `watch`. The pause grows with the time that `watch` takes."""
    seen, took = Exit(None), 0.0
    while True:
        await asyncio.sleep(max(_WATCH_SECONDS, took * _REST_FACTOR))
        began = time.monotonic()
        if tree.running and (printed := tree.exit()) != seen:
            await watch(seen := printed)
        took = time.monotonic() - began


def _exit(tree: ProcessTree, access: HostAccess) -> Exit:
    exit = replace(tree.exit(), contacts=access.contacts)
    if tree.never_started():
        return replace(exit, stderr=Output(explain_exec_error(exit.stderr.head)))
    return exit


def supervised(program: str, arguments: Sequence[str], env: Mapping[str, str]) -> Launch:
    argv = [os.fsencode(word) for word in (program, *arguments)]
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return Launch(
        lambda control, command: [*_SUPERVISOR, str(command), str(control)],
        inputs=(marshal.dumps((argv[0], argv, variables)),),
        reads_control=True,
    )


def _cannot_run(command: Command, reason: str) -> RunError:
    where = " in the sandbox" if command.sandbox else ""
    return RunError(f"cannot run {excerpt(command.argv[0])}{where}: {reason}")
