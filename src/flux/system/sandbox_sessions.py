"""What the confined commands of one session share: a /tmp, a network, and the download caches.

The folders are in the Flux home, which no command sees. A session locks its /tmp, so one that a
crash left behind can be told from one in use, and removed.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from flux.system import caches
from flux.system.commands import Command
from flux.system.host_access import HostAccess
from flux.system.namespace import Namespace
from flux.system.sandbox import Bubblewrap, Shared
from flux.system.session_network import SessionNetwork

if TYPE_CHECKING:
    from flux.net.network import Network

MAX_IDLE_SESSIONS = 16


class _Session:
    def __init__(self) -> None:
        self.users: set[HostAccess] = set()
        self.network: SessionNetwork | None = None
        self.folders: tuple[Path, Path] | None = None
        """Its /tmp, and the caches."""
        self.has_crates = False
        self.lock, self.held = threading.Lock(), ExitStack()

    def close(self) -> None:
        with self.lock:
            self.held.close()


class SandboxSessions:
    """The sessions of one workspace. Past a limit, those that have been idle longest are closed."""

    def __init__(
        self,
        root: str,
        home: Path | None,
        environ: Mapping[str, str],
        bubblewrap: Bubblewrap,
        network: Network | None,
    ) -> None:
        self._root, self._home, self._environ = root, home, environ
        self._bubblewrap, self._network = bubblewrap, network
        self._sessions: dict[str, _Session] = {}
        # For a system that is dropped, or a program that exits, without closing it.
        weakref.finalize(self, _close, self._sessions, os.getpid())

    def network_of(self, name: str) -> SessionNetwork | None:
        return session.network if (session := self._sessions.get(name)) else None

    async def join(self, command: Command, cwd: str, access: HostAccess, held: ExitStack) -> Shared:
        """Make the command one of its session's, for as long as `held` lasts."""
        session = self._sessions.pop(command.session, None) or _Session()
        self._sessions[command.session] = session
        session.users.add(access)
        held.callback(session.users.discard, access)
        idle = [name for name, each in self._sessions.items() if not each.users]
        for old in [self._sessions.pop(name) for name in idle[:-MAX_IDLE_SESSIONS]]:
            await asyncio.to_thread(old.close)
        is_isolated = not (command.sandbox and command.sandbox.network)
        shared = await asyncio.to_thread(self._prepare, session, command.argv, cwd, is_isolated)
        if is_isolated and (network := session.network):
            await network.forward_ports()
            network.commands[access.password] = access
            held.callback(network.commands.pop, access.password)
            env = shared.env | network.variables(access)
            return Shared(shared.binds, env, network.namespace.enter)
        return shared

    async def aclose(self) -> None:
        if self._sessions:
            await asyncio.to_thread(_close, self._sessions, os.getpid())

    def _prepare(
        self, session: _Session, argv: Sequence[str], cwd: str, is_isolated: bool
    ) -> Shared:
        with session.lock:
            tmp, cache = session.folders = session.folders or self._folders(session.held)
            for folder in session.folders:  # The user may have cleared the caches meanwhile.
                folder.mkdir(parents=True, exist_ok=True)
            if is_isolated and not session.network:
                namespace = Namespace(*self._bubblewrap.programs)
                session.network = SessionNetwork(namespace, self._network, self._environ)
                session.held.callback(session.network.close)
            if not session.has_crates and caches.may_use_cargo(argv, cwd):
                caches.link_crates(cache, self._environ)
                session.has_crates = True
        binds = ((str(tmp), "/tmp"), (str(cache), caches.PLACE))
        return Shared(binds, caches.cache_variables(self._root, self._environ))

    def _folders(self, held: ExitStack) -> tuple[Path, Path]:
        if self._home:
            with suppress(OSError):
                base = self._home.absolute() / "sandbox"
                for each in (base.parent, base, base / "tmp"):
                    each.mkdir(0o700, parents=True, exist_ok=True)
                name = sha256(os.fsencode(self._root)).hexdigest()[:16]
                return _locked_folder(base / "tmp", held) / "tmp", base / "caches" / name
        # With no home to keep them in, the caches last only as long as the session.
        folder = Path(tempfile.mkdtemp(prefix="flux-sandbox-"))
        held.callback(_remove, folder)
        return folder / "tmp", folder / "caches"


def _close(sessions: dict[str, _Session], owner: int) -> None:
    while sessions and os.getpid() == owner:  # A forked child leaves them to its parent.
        sessions.popitem()[1].close()


def _locked_folder(parent: Path, held: ExitStack) -> Path:
    """A new folder that lasts as long as `held`. Those beside it that nobody holds are removed."""
    with ExitStack() as sweeping:
        _lock(parent, sweeping, fcntl.LOCK_EX)
        for other in parent.iterdir():
            with suppress(OSError):
                _lock(other, sweeping, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
        _lock(folder, held, fcntl.LOCK_EX)
    held.callback(_remove, folder)
    return folder


def _lock(folder: Path, held: ExitStack, how: int) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, how)


def _remove(folder: Path) -> None:
    """Remove it, with any read-only folders in it."""
    with suppress(RecursionError):
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
