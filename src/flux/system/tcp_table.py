"""The kernel's table of TCP sockets, and the loopback ports that listen in it."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from ipaddress import ip_address

from msgspec import Struct

PATHS = [path for path in ("/proc/self/net/tcp", "/proc/self/net/tcp6") if os.path.exists(path)]

_LISTEN = 10
_NETLINK, _SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE = 16, 4, 20, 0x301, 3
# For each address that a server may bind: the loopback address at which it answers.
_ANSWERS_AT = {"0.0.0.0": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::": "::1", "::1": "::1"}


class Entry(Struct, frozen=True):
    """One socket."""

    address: bytes
    port: int
    state: int = _LISTEN
    peer: int = 0
    """The port at its other end."""
    inode: str = ""


def read(table: int) -> Iterator[Entry]:
    """The sockets that an open file from `PATHS` lists now."""
    with open(table, closefd=False) as file:
        file.seek(0)
        rows = [line.split() for line in file.readlines()[1:]]
    for row in rows:
        (address, port), (_, peer) = row[1].split(":"), row[2].split(":")
        words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
        packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
        yield Entry(packed, int(port, 16), int(row[3], 16), int(peer, 16), row[9])


def listening(entries: Iterable[Entry]) -> dict[int, str]:
    """The loopback address of each port that listens."""
    ports: dict[int, str] = {}
    for entry in (each for each in entries if each.state == _LISTEN):
        bound = ip_address(entry.address)
        if address := _ANSWERS_AT.get(str(getattr(bound, "ipv4_mapped", None) or bound)):
            ports.setdefault(entry.port, address)
    return ports


def listening_on_host() -> dict[int, str]:
    """Asked before every command, so by netlink if the kernel has that: the files take 5 ms."""
    try:
        return listening([*_listeners(socket.AF_INET, 4), *_listeners(socket.AF_INET6, 16)])
    except OSError:
        entries: list[Entry] = []
        for path in PATHS:
            with open(path) as table:
                entries += read(table.fileno())
        return listening(entries)


def is_taken_on_host(port: int) -> bool:
    """Whether a program listens on this loopback port. No connection is made."""
    if PATHS:
        return port in listening_on_host()
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:  # Without a table, as on macOS, a port that cannot be bound is taken.
            with socket.socket(family) as probe:
                probe.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False


def _listeners(family: int, address_bytes: int) -> Iterator[Entry]:
    """See sock_diag(7)."""
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << _LISTEN)
    with socket.socket(_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        data = b""
        while data := data or kernel.recv(65536):
            size, kind = struct.unpack_from("=IH", data)
            message, data = data[16:size], data[(size + 3) & ~3 :]
            if kind == _DONE and not any(message[:4]):
                return
            if kind != _BY_FAMILY:
                raise OSError("the kernel does not list its sockets")
            yield Entry(message[8 : 8 + address_bytes], int.from_bytes(message[4:6]))
