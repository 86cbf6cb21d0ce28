"""The supervisor of an unsandboxed program, which kills the program's descendants when it ends.

This file is run as a script, with two descriptors: one brings the command, and the other closes
when Flux wants the tree ended, or has itself been killed. A byte on the second asks for SIGTERM.
It imports little, to start quickly.
"""

import marshal
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(command: int, control: int) -> int:
    with open(command, "rb") as file:
        program, argv, environment = marshal.load(file)
    os.set_inheritable(control, False)
    _adopt_orphans()
    signalled = _watch_children()
    try:
        child = os.posix_spawn(
            program, argv, environment, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        sys.exit("the interpreter that it names is missing" if missing else error.strerror)
    code = _wait(child, signalled, control)
    _kill(-child)
    while killed := [pid for pid in _children() if _kill(pid)]:
        for pid in killed:
            os.waitpid(pid, 0)
    os.write(control, b"exit-code")
    return code if code >= 0 else 128 - code


def _adopt_orphans() -> None:
    """On Linux, a process that leaves its group and loses its parent then becomes our child."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _watch_children() -> int:
    """A descriptor that can be read when a child has ended. Polite signals no longer end us."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable


def _wait(child: int, signalled: int, control: int) -> int:
    events = select.poll()
    events.register(signalled, select.POLLIN)
    events.register(control, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid:
            continue
        if control not in dict(events.poll()):
            os.read(signalled, 4096)
        elif os.read(control, 1):
            _kill(-child, signal.SIGTERM)
        else:
            if _kill(child):
                os.waitpid(child, 0)
            return -signal.SIGKILL


def _children() -> list[int]:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return []
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and _is_child(pid)]


def _is_child(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):
        return False


def _kill(pid: int, number: int = signal.SIGKILL) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), int(sys.argv[2])))
