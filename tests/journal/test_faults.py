import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from flux.exceptions import JournalError, UserError
from flux.journal.records import Opened
from tests.support import forking
from tests.support.project import FLUX

OPENED = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/w", "{}")
APPENDS = f'flow f\n  each n in {list(range(60))}\n    append(path: "log", content: "{{n}}\\n")'


def altered(sql):
    def spoil(file):
        with closing(sqlite3.connect(file)) as db, db:
            db.execute(sql)

    return spoil


def rewritten(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


SPOILERS = {
    "garbage": rewritten(lambda data: b"junk" * 4096),
    "empty": rewritten(lambda data: b""),
    "pages lost": rewritten(lambda data: data[:-8192]),
    "bytes lost": rewritten(lambda data: data[:-10]),
    "corrupt": rewritten(lambda data: data[:20480] + b"\xff" * 8192 + data[28672:]),
    "record": altered("UPDATE records SET body = '{' WHERE position = 1"),
    "value": altered("DELETE FROM strings"),
    "newer": altered("PRAGMA user_version = 3"),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("how", SPOILERS)
def test_a_spoilt_store_is_refused_by_name_and_left_untouched(project, how):
    project.run('flow f\n  await "go"')
    project.store.close()
    file = project.home / "journal.sqlite"
    SPOILERS[how](file)
    before = contents(project.home)
    for command in (["run", "-m", "mock", "Hi"], ["sessions", "prune", "--older-than", "0"]):
        done = project.flux(*command)
        assert done.returncode == 2
        assert str(file) in done.stderr
        assert ("format 3" if how == "newer" else "is damaged") in done.stderr
        assert contents(project.home) == before


def test_the_log_that_a_newer_flux_left_in_a_crash_is_not_folded_in(project):
    project.run('flow f\n  await "go"')
    altered("PRAGMA user_version = 3")(project.home / "journal.sqlite")
    crashed = shutil.copytree(project.home, project.folder / "crashed")
    kept = [crashed / "journal.sqlite", crashed / "journal.sqlite-wal"]
    before = [file.read_bytes() for file in kept]
    assert "format 3" in project.flux("sessions", "--store", str(crashed)).stderr
    assert [file.read_bytes() for file in kept] == before


def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(project):
    stopped = subprocess.run(
        [*FLUX, "flow", "run", project.flow_file(APPENDS), "--yes"],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert stopped.returncode == 1
    assert "make room" in stopped.stderr
    starts = project.json("show", "last", "--kind", "step.start")
    assert 0 < len(project.read("log").split()) == len(starts) < 60
    assert project.flux("resume", "last", "--yes").returncode == 0
    assert project.read("log").split() == [str(n) for n in range(60)]


@pytest.mark.parametrize("is_pruned", [False, True])
def test_many_processes_create_share_and_prune_one_store(project, is_pruned):
    folder = project.folder / "new"
    store = ["--store", str(folder)]
    run = ["flow", "run", project.flow_file(f"flow f\n  each n in {[0] * 50}\n    now()")]
    prune = ["sessions", "prune", "--older-than", "0"]
    if is_pruned:
        folder.mkdir(mode=0o700)  # `prune` refuses a missing one.
    commands = [run, run, run, prune if is_pruned else run] * 2
    options = {"cwd": project.root, "env": project.env, "stderr": subprocess.PIPE}
    children = [forking.start([*command, *store], **options) for command in commands]
    assert [(child.communicate()[1], child.returncode) for child in children] == [("", 0)] * 8


def test_a_failed_begin_or_claim_releases_its_lock(project):
    file, store = project.home / "journal.sqlite", project.store
    store.begin("s1", OPENED).release()
    with pytest.raises(UserError, match="no run 2"):
        store.claim("s1", 2)
    for name, event in (("a", "INSERT ON records"), ("b", "UPDATE ON runs")):
        altered(f"CREATE TRIGGER {name} BEFORE {event} BEGIN SELECT raise(ABORT, 'no'); END")(file)
    with pytest.raises(JournalError):
        store.begin("s2", OPENED)
    with pytest.raises(JournalError):
        store.claim("s1", 1)
    assert list((project.home / "locks").iterdir()) == []
    assert store.runs("s2") == []
