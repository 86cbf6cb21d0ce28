"""The process sandbox, built on bubblewrap.

Bubblewrap itself runs unconfined, so neither the workspace nor a call can choose that program or
its environment.
"""

import asyncio
import errno
import os
import re
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from flux.exceptions import Denied
from flux.system.commands import Sandbox
from flux.system.environment import Profile, find_outside
from flux.system.outer_folders import NO_OUTER_FOLDERS, OuterFolders
from flux.system.process_tree import Launch
from flux.system.sandbox_mounts import mount_arguments

_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_KERNEL_FOLDERS = ("--dev", "/dev", "--proc", "/proc")
_RECENT_OPTIONS = ("--ro-bind-fd", "--add-seccomp-fd")
_OTHERWISE = "pass --no-sandbox to run processes unconfined"

# For each processor: how seccomp names it, and the numbers of `socket` and `socketpair`.
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}


class Shared(Struct, frozen=True):
    """What a command has in common with the others of its session."""

    binds: tuple[tuple[str, str], ...] = ()
    """Writable folders, each with the place where the command sees it."""
    env: dict[str, str] = {}
    enter: tuple[str, ...] = ()
    """The start of a command line that runs the rest in the session's network."""


_ALONE = Shared()


class Bubblewrap:
    """Finds and tests `bwrap`, and builds its command lines."""

    def __init__(
        self,
        root: str,
        hidden: Sequence[Path],
        environ: Mapping[str, str],
        outer: OuterFolders = NO_OUTER_FOLDERS,
    ) -> None:
        self._root, self._hidden, self._environ, self._outer = root, hidden, environ, outer
        self._program = self._nsenter = ""

    @property
    def programs(self) -> tuple[str, str]:
        """The paths of `bwrap` and `nsenter`, once `problem` has found none."""
        return self._program, self._nsenter

    async def problem(self) -> str | None:
        if self._program:
            return None
        if sys.platform != "linux":
            return f"the sandbox needs bubblewrap, which runs only on Linux; {_OTHERWISE}"
        program = find_outside("bwrap", self._root, self._environ)
        if program is None:
            return f"bwrap is not on the PATH; install bubblewrap, or {_OTHERWISE}"
        if failure := await asyncio.to_thread(_probe, program):
            return (
                f"bubblewrap does not work here ({failure}); allow it to make user namespaces,"
                f" or {_OTHERWISE}"
            )
        if missing := await asyncio.to_thread(_missing_options, program):
            return (
                f"this bubblewrap lacks {' and '.join(missing)}; install version 0.10 or later,"
                f" or {_OTHERWISE}"
            )
        if (nsenter := find_outside("nsenter", self._root, self._environ)) is None:
            return f"nsenter is not on the PATH; install util-linux, or {_OTHERWISE}"
        self._program, self._nsenter = program, nsenter
        return None

    def launch(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        sandbox: Sandbox,
        profile: Profile,
        held: ExitStack,
        shared: Shared = _ALONE,
    ) -> Launch:
        """How to start `argv` confined. Call `problem` first. `held` must outlast the process."""
        mounts = mount_arguments(
            self._root,
            self._hidden,
            self._environ,
            sandbox,
            profile,
            held,
            shared.binds,
            self._outer,
        )
        mounts = _with_fixed_mount_points(mounts, shared)
        network = ["--share-net"] if sandbox.network or profile.network or shared.enter else []
        variables = {**env, "TMPDIR": "/tmp"}.items()
        words = [*_ISOLATION, *network, *(it for pair in variables for it in ("--setenv", *pair))]
        options = b"".join(os.fsencode(word) + b"\0" for word in words)

        def command_line(control: int, options: int, rules: int | None = None) -> list[str]:
            return [
                *(*shared.enter, self._program, *_KERNEL_FOLDERS, *mounts),
                # This is an error without `options`, so nothing starts if Flux dies before it has
                # sent them, which it does once the watchdog is there.
                *("--hostname", os.uname().nodename),
                *(("--add-seccomp-fd", str(rules)) if rules else ()),
                *("--args", str(options), "--json-status-fd", str(control)),
                *("--chdir", cwd, "--", *argv),
            ]

        inputs = (options, _no_unix_sockets()) if sandbox.network else (options,)
        return Launch(command_line, inputs, reads_control=False)


def _with_fixed_mount_points(mounts: list[str], shared: Shared) -> list[str]:
    """Give each folder of a shared /tmp that leads to a mount a file system of its own.

    Otherwise a command could put a link on the way, for bubblewrap to follow on the host.
    """
    tmp = next((source for source, target in shared.binds if target == "/tmp"), None)
    if tmp not in mounts:
        return mounts
    after = mounts.index(tmp) + 2
    names = {word.split("/")[2] for word in mounts[after:] if word.startswith("/tmp/")}
    for name in names:
        if os.path.islink(f"{tmp}/{name}"):
            os.unlink(f"{tmp}/{name}")
    folders = sorted(filter(os.path.isdir, (f"/tmp/{name}" for name in names)))
    covers = [word for it in folders if not os.path.islink(it) for word in ("--tmpfs", it)]
    return [*mounts[:after], *covers, *mounts[after:]]


def explain_exec_error(stderr: bytes) -> bytes:
    """Reword bubblewrap's exec error. The program exists, so "no such file" would mislead."""
    failed = re.fullmatch(rb"bwrap: execvp .*: (.+?)\n?", stderr, re.DOTALL)
    if failed is None:
        return stderr
    if failed[1] == b"No such file or directory":
        return b"the interpreter that it names is missing, or the sandbox hides one of the two\n"
    return failed[1] + b"\n"


def _probe(program: str) -> str | None:
    argv = [program, *_ISOLATION, "--ro-bind", "/", "/", *_KERNEL_FOLDERS, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(
            argv, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"


def _missing_options(program: str) -> list[str]:
    """Its version does not tell, since distributions add options to older ones."""
    usage = subprocess.run(
        [program, "--help"], env={}, stdin=subprocess.DEVNULL, capture_output=True
    )
    return [option for option in _RECENT_OPTIONS if option.encode() not in usage.stdout]


def _no_unix_sockets() -> bytes:
    """A seccomp program that leaves a process no Unix socket but a connected pair.

    The host's network comes with its abstract sockets, such as X11's, which no mount can hide.
    """
    machine = os.uname().machine
    if machine not in _SYSTEM_CALLS:
        raise Denied(f"the sandbox cannot share the network on {machine}; {_OTHERWISE}")
    processor, socket, socketpair = _SYSTEM_CALLS[machine]
    load, mask, equals, at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    io_uring_setup, x32_calls, unix, stream, seqpacket = 425, 0x40000000, 1, 1, 5
    call_at, processor_at, family_at, type_at = 0, 4, 16, 24
    # A label, an instruction, where to go if it holds and if not, and its operand.
    program = (
        ("", load, "", "", processor_at),
        ("", equals, "", "refuse", processor),
        ("", load, "", "", call_at),
        ("", at_least, "refuse", "", x32_calls),
        ("", equals, "refuse", "", io_uring_setup),  # It makes sockets without a system call.
        ("", equals, "socket", "", socket),
        ("", equals, "", "allow", socketpair),
        ("", load, "", "", type_at),
        ("", mask, "", "", 0xF),
        ("", equals, "allow", "", stream),  # Half of a datagram pair can send anywhere.
        ("", equals, "allow", "refuse", seqpacket),
        ("socket", load, "", "", family_at),
        ("", equals, "refuse", "allow", unix),
        ("allow", answer, "", "", 0x7FFF0000),
        ("refuse", answer, "", "", 0x00050000 | errno.EPERM),
    )
    labels = [row[0] for row in program]

    def jump(at: int, label: str) -> int:
        return labels.index(label) - at - 1 if label else 0

    return b"".join(
        struct.pack("HBBI", code, jump(at, yes), jump(at, no), operand)
        for at, (_, code, yes, no, operand) in enumerate(program)
    )
