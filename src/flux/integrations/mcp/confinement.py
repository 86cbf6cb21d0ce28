"""The sandbox of a plugin's server, under `[sandbox] always`.

A server outlives any one call, so nobody is asked on its behalf: it gets the paths and the hosts
that the configuration allows.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from msgspec.structs import replace

from flux.envelope.command_limits import host_patterns, path_limits
from flux.exceptions import Denied
from flux.settings.config import Config
from flux.system.commands import Command
from flux.system.environment import Profile, home_folders, is_outside, within
from flux.system.git_dir import git_dir_profile
from flux.system.host_access import HostAccess
from flux.system.process_tree import Launch
from flux.system.sandbox import Bubblewrap
from flux.system.sandbox_sessions import SandboxSessions

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb")


class ServerSandbox:
    """Builds the confined launch of a server. `hidden` are the folders of Flux's own state."""

    def __init__(
        self, config: Config, root: str, hidden: Sequence[Path], environ: Mapping[str, str]
    ) -> None:
        self._root, self._home, self._environ = root, config.home, environ
        self._bubblewrap = Bubblewrap(root, hidden, environ)
        policy, sandbox = config.policy, config.settings.sandbox
        # A mode is a run's, and decides whether a tool is called at all.
        limits = replace(path_limits(policy, None, is_approved=False), read_only=False)
        self._sandbox = replace(
            sandbox,
            paths=limits,
            hosts=(*sandbox.hosts, *host_patterns(policy, None, "allow")),
            withheld_hosts=host_patterns(policy, None, "deny", "ask"),
        )

    async def launch(
        self, argv: Sequence[str], folder: str, env: Mapping[str, str], stack: AsyncExitStack
    ) -> Launch:
        """How to start the server. `stack` must outlast its process."""
        if problem := await self._bubblewrap.problem():
            raise Denied(f"[sandbox] always confines its server, but {problem}")
        root, environ = self._root, self._environ
        sessions = SandboxSessions(root, self._home, environ, self._bubblewrap, None)
        stack.push_async_callback(sessions.aclose)
        held = stack.enter_context(ExitStack())
        cwd = folder if folder == root else "/"  # The Flux home is hidden.
        command = Command(tuple(argv), sandbox=self._sandbox, session="plugin")
        shared = await sessions.join(command, cwd, HostAccess(self._sandbox, None), held)
        git = await asyncio.to_thread(git_dir_profile, root, environ)
        profile = Profile(readable=(*git.readable, *self._own_files(argv)))
        env = {**env, **git.env, **shared.env, "PWD": cwd}
        return self._bubblewrap.launch(argv, cwd, env, self._sandbox, profile, held, shared)

    def _own_files(self, argv: Sequence[str]) -> list[str]:
        """The paths that the command names, with a script's folder and a virtual environment."""
        named = [word for word in argv if os.path.isabs(word) and os.path.exists(word)]
        named += [os.path.dirname(path) for path in named if path.endswith(_SCRIPTS)]
        if os.path.isfile(f"{(prefix := Path(argv[0]).parent.parent)}/pyvenv.cfg"):
            named.append(str(prefix))
        private = [*map(os.path.realpath, ("/tmp", "/run", *home_folders(self._environ)))]
        return [
            path
            for path in named
            if is_outside(path, self._root)
            if not any(within(folder, os.path.realpath(path)) for folder in private)
        ]
