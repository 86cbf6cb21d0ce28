"""Sends Flux descriptors from inside a network namespace, and exits.

This file is run as a script, with a Unix socket's descriptor and what to send: a path to open, or
`4` or `6` for a TCP socket of that IP version. It imports little, to start quickly.
"""

import _socket
import os
import sys


def main(channel: int, wanted: list[str]) -> None:
    families = {"4": _socket.AF_INET, "6": _socket.AF_INET6}
    descriptors = [
        _socket.socket(families[each]).detach() if each in families else os.open(each, os.O_RDONLY)
        for each in wanted
    ]
    rights = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    _socket.socket(fileno=channel).sendmsg(
        [b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
