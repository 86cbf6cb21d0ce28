"""A network namespace that several commands share.

Only Flux's descriptors keep the namespace, so it needs no process, and ends however Flux ends.
A socket belongs to the namespace that it was made in, which lets Flux listen and connect there.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from flux.exceptions import RunError
from flux.system import tcp_table

_HELPER = (
    *(os.path.realpath(sys.executable), "-I", "-S"),
    str(Path(__file__).with_name("namespace_helper.py")),
)
_SPARE_SOCKETS = 8


class Namespace:
    """A user namespace and its network, which has a loopback and nothing else."""

    def __init__(self, bwrap: str, nsenter: str) -> None:
        create = (bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/")
        files = ["/proc/self/ns/user", "/proc/self/ns/net", *tcp_table.PATHS]
        received = _descriptors(create, [*files, *"4" * _SPARE_SOCKETS])
        self._files, self._lock = received[: len(files)], threading.Lock()
        self._spare = {"4": received[len(files) :], "6": []}
        user, net = (f"/proc/{os.readlink('/proc/self')}/fd/{each}" for each in self._files[:2])
        self.enter = (nsenter, f"--user={user}", f"--net={net}", "--preserve-credentials", "--")
        """The start of a command line that runs the rest in the namespace."""

    def new_socket(self, address: str = "127.0.0.1") -> socket.socket:
        """A non-blocking TCP socket in the namespace, of that address's family."""
        version = "6" if ":" in address else "4"
        with self._lock:
            if not self._spare[version]:
                self._spare[version] = _descriptors(self.enter, [version] * _SPARE_SOCKETS)
            made = socket.socket(fileno=self._spare[version].pop())
        made.setblocking(False)
        return made

    def sockets(self) -> list[tcp_table.Entry]:
        with self._lock:
            return [entry for table in self._files[2:] for entry in tcp_table.read(table)]

    def close(self) -> None:
        with self._lock:
            for descriptors in (self._files, *self._spare.values()):
                while descriptors:
                    os.close(descriptors.pop())


def _descriptors(prefix: Sequence[str], wanted: Sequence[str]) -> list[int]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            done = subprocess.run(
                [*prefix, *_HELPER, str(theirs.fileno()), *wanted],
                cwd="/",
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RunError(f"cannot set up the sandbox's network: {reason}")
        received = socket.recv_fds(ours, 1, len(wanted))[1]
    for descriptor in received:
        os.set_inheritable(descriptor, False)
    return received
