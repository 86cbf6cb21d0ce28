"""An action does what its rehearsal said, to the files that were approved, or does nothing."""

import os
import resource
import stat
from asyncio import run
from contextlib import contextmanager

import pytest

from flux.changes import AppendChange, Rewrite
from flux.exceptions import Denied, RunError
from flux.system.base import Append, Contents, Delete, DryRun, Move, Patch, Replacement, Write
from flux.values import MAX_VALUE_BYTES, hash_bytes

EDIT = Patch("file", (Replacement("old", "new"),))
ON_FILE = [Write("file", b"new"), Append("file", b"new"), EDIT, Delete("file"), Move("file", "to")]


def tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_write_makes_folders_and_follows_the_umask(root, do):
    umask = os.umask(0o027)
    try:
        rehearsal = do(Write("a/b/file", b"new"))
    finally:
        os.umask(umask)
    assert rehearsal == DryRun(
        (Rewrite("a/b/file", None, hash_bytes(b"new")),), (Contents("a/b/file", None, b"new"),)
    )
    assert tree(root) == {"a/b/file": b"new"}
    assert stat.S_IMODE((root / "a/b/file").stat().st_mode) == 0o640


@pytest.mark.parametrize("action", [Write("file", b"new"), EDIT])
def test_a_rewrite_is_atomic_and_keeps_the_mode(put, do, action):
    file = put("file", b"old")
    file.chmod(0o751)
    with file.open("rb") as reader:
        do(action)
        assert reader.read() == b"old"
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o751)


@pytest.mark.parametrize("action", ON_FILE[:3])
def test_a_read_only_file_is_not_changed(system, put, rehearse, action):
    file = put("file", b"old")
    changes = rehearse(action).changes
    file.chmod(0o444)
    assert rehearse(action).problem == "'file' is read-only"
    with pytest.raises(RunError, match="'file' is read-only"):
        run(system.apply(action, changes))


@pytest.mark.parametrize("kind", [Write, Append])
@pytest.mark.parametrize("path", ["file", "new"])
def test_a_write_that_fails_halfway_leaves_no_trace(system, root, put, rehearse, kind, path):
    put("file", b"old")
    action = kind(path, b"x" * 2**21)
    changes = rehearse(action).changes
    with pytest.raises(RunError, match=f"'{path}': file too large"), files_limited_to(2**20):
        run(system.apply(action, changes))
    assert tree(root) == {"file": b"old"}


def test_append_is_a_growth_unless_asked_whole(root, do):
    assert do(Append("a/log", b"1")) == DryRun((AppendChange("a/log", None, 1, hash_bytes(b"1")),))
    assert do(Append("a/log", b"23")) == DryRun((AppendChange("a/log", 1, 2, hash_bytes(b"23")),))
    assert do(Append("a/log", b"4"), whole=True).contents == (Contents("a/log", b"123", b"1234"),)
    assert tree(root) == {"a/log": b"1234"}


def test_a_growth_never_reads_what_came_before(put, do):
    file = put("log")
    os.truncate(file, 2**40)
    do(Append("log", b"end"))
    assert file.stat().st_size == 2**40 + 3
    file.unlink()


def test_move_and_delete(root, put, do):
    put("file", b"old")
    old = hash_bytes(b"old")
    moved = do(Move("file", "a/b"))
    assert moved.changes == (Rewrite("file", old, None), Rewrite("a/b", None, old))
    assert tree(root) == {"a/b": b"old"}
    assert do(Delete("a/b")).contents == (Contents("a/b", b"old", None),)
    assert tree(root) == {}


def test_a_huge_file_is_hashed_but_not_held(put, rehearse, do):
    os.truncate(put("file"), MAX_VALUE_BYTES + 1)
    assert "too large" in rehearse(EDIT).problem
    assert rehearse(Delete("file")).contents == ()
    assert do(Write("file", b"small")).contents == ()


def test_each_action_plays_on_what_the_earlier_ones_left(system, root, put):
    put("file", b"old")
    script = [
        (Append("file", b" tail"), None),
        (Move("file", "a/moved"), None),
        (Delete("file"), "'file' does not exist"),
        (Patch("a/moved", (Replacement("old tail", "x"), Replacement("?", ""))), "edit 2 of 2"),
        (Patch("a/moved", (Replacement("old tail", "new"),)), None),
        (Write("a", b""), "'a' is a folder"),
        (Write("a/moved/x", b""), "'a/moved' is not a folder"),
        (Write("file/inner", b"inner"), None),
        (Move("file/inner", "a/moved"), "'a/moved' already exists"),
        (Append("a/moved", b"!"), None),
    ]
    rehearsals = run(system.dry_run([action for action, _ in script], whole=False))
    assert tree(root) == {"file": b"old"}
    for (action, problem), rehearsal in zip(script, rehearsals, strict=True):
        if problem:
            assert problem in rehearsal.problem
            assert rehearsal.changes == ()
        else:
            run(system.apply(action, rehearsal.changes))
    assert tree(root) == {"a/moved": b"new!", "file/inner": b"inner"}


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("meanwhile", ["edited", "deleted", "made a folder"])
@pytest.mark.parametrize("action", ON_FILE)
def test_a_stale_action_is_refused(system, root, put, rehearse, action, meanwhile, whole):
    file = put("file", b"old")
    changes = rehearse(action, whole).changes
    file.unlink()
    if meanwhile == "edited":
        file.write_bytes(b"older")
    if meanwhile == "made a folder":
        file.mkdir()
    before = tree(root)
    with pytest.raises(Denied, match="'file' has changed since the action was proposed"):
        run(system.apply(action, changes))
    assert tree(root) == before


@pytest.mark.parametrize("action", [Write("to", b"x"), Append("to", b"x"), Move("file", "to")])
def test_a_file_that_appeared_since_is_not_replaced(system, root, put, rehearse, action):
    put("file", b"old")
    changes = rehearse(action).changes
    put("to", b"theirs")
    with pytest.raises(Denied, match="'to' has changed"):
        run(system.apply(action, changes))
    assert tree(root) == {"file": b"old", "to": b"theirs"}
    assert run(system.settle(changes)) == "unknown"


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("other", [Write("file", b"?"), Append("file", b"?"), Delete("elsewhere")])
def test_changes_cover_only_their_own_action(system, root, put, rehearse, other, whole):
    put("file", b"old")
    with pytest.raises(Denied, match="not the one that was approved"):
        run(system.apply(other, rehearse(Append("file", b"!"), whole).changes))
    assert tree(root) == {"file": b"old"}


@pytest.mark.parametrize("found", [b"oldne", b"oldNEW", b"oldnew and more", b"o"])
def test_a_torn_or_foreign_tail_is_unknown(system, put, rehearse, found):
    put("file", b"old")
    changes = rehearse(Append("file", b"new")).changes
    put("file", found)
    assert run(system.settle(changes)) == "unknown"
