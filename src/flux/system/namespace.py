"""A network namespace that several commands share, and the ports that listen in one.

Only Flux's descriptors keep the namespace, so it needs no process, and ends however Flux ends.
A socket belongs to the namespace that it was made in, which lets Flux listen and connect there.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from flux.exceptions import RunError

_HELPER = (
    *(os.path.realpath(sys.executable), "-I", "-S"),
    str(Path(__file__).with_name("namespace_helper.py")),
)
_TABLES = [path for path in ("/proc/self/net/tcp", "/proc/self/net/tcp6") if os.path.exists(path)]
_SPARE_SOCKETS = 8
_LISTEN = "0A"
# For each address that a server may bind: the loopback address at which it answers.
_ANSWERS_AT = {"0.0.0.0": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::": "::1", "::1": "::1"}


class Namespace:
    """A user namespace and its network, which has a loopback and nothing else."""

    def __init__(self, bwrap: str, nsenter: str) -> None:
        create = (bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/")
        files = ["/proc/self/ns/user", "/proc/self/ns/net", *_TABLES]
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

    def listening(self) -> dict[int, str]:
        """The loopback address of each port that listens here."""
        return _listening(self._rows())

    def inode_of(self, port: int, peer: int) -> str | None:
        """The inode of the socket that is connected from `port` to `peer`."""
        ends = (row for row in self._rows() if (_port(row[1]), _port(row[2])) == (port, peer))
        return next((row[9] for row in ends), None)

    def close(self) -> None:
        with self._lock:
            for descriptors in (self._files, *self._spare.values()):
                while descriptors:
                    os.close(descriptors.pop())

    def _rows(self) -> list[list[str]]:
        with self._lock:
            return [row for table in self._files[2:] for row in _rows(table)]


def listening_on_host() -> dict[int, str]:
    """The loopback address of each port that listens outside the sandbox."""
    rows: list[list[str]] = []
    for path in _TABLES:
        with suppress(OSError), open(path, "rb") as table:
            rows += _rows(table.fileno())
    return _listening(rows)


def _rows(table: int) -> Iterator[list[str]]:
    with open(table, closefd=False) as file:
        file.seek(0)
        yield from (line.split() for line in file.readlines()[1:])


def _port(end: str) -> int:
    return int(end.partition(":")[2], 16)


def _listening(rows: Sequence[Sequence[str]]) -> dict[int, str]:
    ports: dict[int, str] = {}
    for end in (row[1] for row in rows if row[3] == _LISTEN):
        words = (int(end[at : at + 8], 16) for at in range(0, end.index(":"), 8))
        bound = ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
        if address := _ANSWERS_AT.get(str(getattr(bound, "ipv4_mapped", None) or bound)):
            ports.setdefault(_port(end), address)
    return ports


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
