"""Replacing a file keeps its metadata, leaves no draft, and loses no other process's change."""

import fcntl
import os
import signal
import stat
import struct
import subprocess
import sys
import time
import traceback
from asyncio import get_running_loop, run
from itertools import count

import pytest

from flux.exceptions import Denied, RunError, UserError
from flux.settings.file_io import rewrite_text
from flux.system import locks
from flux.system.base import Patch, Replacement, Write
from flux.system.local import LocalSystem

EDIT = Patch("file", (Replacement("old", "new"),))
REWRITES = [Write("file", b"new"), EDIT]
NOBODY = 65534
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
# The owner and one named user may read and write, and the group may not.
_ENTRIES = [(0x01, 6, -1), (0x02, 6, 4242), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in _ENTRIES)

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it acts as several users")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except (AttributeError, OSError):
        pytest.skip("extended attributes cannot be set here")


def metadata(file):
    status = file.stat()
    attributes = {name: os.getxattr(file, name) for name in os.listxattr(file)}
    return status.st_uid, status.st_gid, status.st_mode, attributes


def perform(system, action):
    """Without an event loop: `LocalSystem` yields only to wait for another process's lock."""

    def finish(coroutine):
        with pytest.raises(StopIteration) as stop:
            coroutine.send(None)
        return stop.value.value

    (rehearsal,) = finish(system.dry_run([action], whole=False))
    finish(system.apply(action, rehearsal.changes))


def fork(work):
    """The id of a process that exits with 0 if `work` returns."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


@pytest.mark.parametrize("action", REWRITES)
def test_a_rewrite_keeps_the_owner_the_acl_and_the_attributes(put, do, action):
    file = put("file", b"old")
    set_attribute(file, "user.origin", b"scanner")
    set_attribute(file, ACCESS_ACL, ACL)
    if os.geteuid() == 0:
        os.chown(file, NOBODY, NOBODY)
    before = metadata(file)
    do(action)
    rewrite_text(file, "formatted")
    assert metadata(file) == before


def test_a_rewrite_does_not_take_on_the_default_acl_of_its_folder(root, put, do):
    file = put("file", b"old")
    set_attribute(root, DEFAULT_ACL, ACL)
    before = metadata(file)
    do(EDIT)
    assert metadata(file) == before
    do(Write("fresh", b""))
    assert os.getxattr(root / "fresh", ACCESS_ACL) == ACL


def test_the_mode_that_undo_restores_does_not_give_the_group_the_acls_mask(system, put):
    set_attribute(put("file"), ACCESS_ACL, ACL)
    assert run(system.copy("file")).mode == 0o600


@as_root
def test_a_user_keeps_their_own_attributes_and_never_takes_anothers_file(root, put):
    mine, theirs = put("file", b"old"), put("theirs", b"old")
    set_attribute(mine, "user.origin", b"scanner")
    set_attribute(mine, ACCESS_ACL, ACL)
    for path in (root, mine):
        os.chown(path, NOBODY, NOBODY)
    theirs.chmod(0o666)
    before = metadata(mine), metadata(theirs)
    perform(LocalSystem(root), Write("warm", b""))  # Imports all that is needed.

    def work():
        os.chroot(root)  # The folders above are private. It also leaves no `sh` for a watchdog.
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        perform(LocalSystem("/"), EDIT)
        with pytest.raises(RunError, match="cannot keep its owner"):
            perform(LocalSystem("/"), Write("theirs", b"new"))

    assert os.waitpid(fork(work), 0)[1] == 0
    assert (mine.read_bytes(), theirs.read_bytes()) == (b"new", b"old")
    assert (metadata(mine), metadata(theirs)) == before


@pytest.mark.parametrize("action", REWRITES)
def test_a_hard_link_is_never_split(system, root, put, rehearse, action):
    file = put("file", b"old")
    changes = rehearse(action).changes
    os.link(file, root / "link")
    with pytest.raises(Denied, match="hard links"):
        rehearse(action)
    with pytest.raises(Denied, match="hard links"):
        run(system.apply(action, changes))
    with pytest.raises(UserError, match="hard links"):
        rewrite_text(file, "formatted")
    assert (file.read_bytes(), file.stat().st_nlink) == (b"old", 2)


def stopping_at(point, root):
    """Edit the file, and stop after the `point`th system call that changes something."""
    calls = count()
    changing = {os.mkdir, os.open, os.write, os.fchmod, os.fsync, os.rename, os.rmdir}

    def profile(frame, event, function):
        writes = frame.f_globals["__name__"] in ("flux.system.atomic_write", "flux.system.drafts")
        if event == "c_return" and writes and function in changing and next(calls) == point:
            os.kill(os.getpid(), signal.SIGSTOP)

    os.setsid()
    sys.setprofile(profile)
    perform(LocalSystem(root), EDIT)


def test_a_kill_at_any_point_leaves_nothing_and_exposes_nothing(tmp_path):
    root = tmp_path / "odd \\n\n$name"
    subprocess.run(["git", "init", "-q", root], check=True)
    system, file, drafts_seen = LocalSystem(root), root / "file", 0
    for point in count():
        file.write_bytes(b"old")
        pid = fork(lambda point=point: stopping_at(point, root))
        if not os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
            break
        try:
            assert subprocess.check_output(["git", "add", "-An"], cwd=root) == b"add 'file'\n"
            assert run(system.glob(".", None, ignored=True)) == ["file"]
            for draft in root.glob(".flux-*/.git/draft"):
                drafts_seen += 1
                assert stat.S_IMODE(draft.parents[1].stat().st_mode) == 0o700
                with pytest.raises(Denied):
                    run(system.read(str(draft.relative_to(root))))
        finally:
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        deadline = time.monotonic() + 10
        while sorted(os.listdir(root)) != [".git", "file"]:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        assert file.read_bytes() in (b"old", b"new")
    assert (status, file.read_bytes()) == (0, b"new")
    assert drafts_seen >= 3


@pytest.mark.parametrize("then", ["resume", "change"])
def test_a_draft_that_outlived_a_power_cut_is_removed(system, root, put, rehearse, then):
    put("file", b"old")
    changes = rehearse(EDIT).changes
    put(".flux-0123456789abcdef.tmp/.git/draft", b"new")
    put(".flux-fedcba9876543210.tmp", b"new")
    run(system.settle(changes) if then == "resume" else system.apply(EDIT, changes))
    assert os.listdir(root) == ["file"]


def test_every_edit_of_two_processes_lands_or_is_refused(root, put):
    file = put("file", "".join(f"{side}{n} todo\n" for side in "ab" for n in range(60)).encode())

    async def work(side):
        system = LocalSystem(root)
        for n in range(60):
            edit = Patch("file", (Replacement(f"{side}{n} todo", f"{side}{n} done"),))
            while True:
                try:
                    (dry_run,) = await system.dry_run([edit], whole=False)
                    await system.apply(edit, dry_run.changes)
                    break
                except Denied:
                    continue

    pids = [fork(lambda side=side: run(work(side))) for side in "ab"]
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0, 0]
    assert file.read_text().count("done") == 120


def test_a_lock_that_is_never_released_refuses_the_edit(system, root, put, rehearse, monkeypatch):
    monkeypatch.setattr(locks, "MAX_WAIT_SECONDS", 0.02)
    file = put("file", b"old")
    folder = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with pytest.raises(RunError, match="kept its folder locked"):
            run(system.apply(EDIT, rehearse(EDIT).changes))
    finally:
        os.close(folder)
    assert file.read_bytes() == b"old"


def test_other_tasks_run_while_an_edit_waits_for_the_lock(system, root, put, rehearse):
    file = put("file", b"old")
    folder = os.open(root, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)

    async def main():
        get_running_loop().call_soon(os.close, folder)
        await system.apply(EDIT, changes)

    changes = rehearse(EDIT).changes
    run(main())
    assert file.read_bytes() == b"new"
