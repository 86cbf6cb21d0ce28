"""Reading gives the bytes as stored, or a clear error, and never hangs."""

import os
import socket
import subprocess
import sys
from asyncio import run

import pytest

from flux.exceptions import RunError
from flux.system.base import Append, Delete, FileStat, Move, System, Write
from flux.values import MAX_VALUE_BYTES


def test_it_describes_its_machine(system, root):
    machine = run(system.describe())
    assert isinstance(system, System)
    assert (machine.workspace, machine.os) == (str(root.resolve()), sys.platform)


@pytest.mark.parametrize(
    ("content", "lines"), [(b"", 0), (b"a", 1), (b"a\n", 1), (b"\xff\r\n\0", 2), (b"\n\n", 2)]
)
def test_read_and_stat(system, put, content, lines):
    os.utime(put("a/file", content), (1000, 2000))
    assert run(system.read("a/file")) == content
    assert run(system.stat("a/file")) == FileStat(len(content), lines, 2000)


def test_exists(system, put):
    put("a/file")
    paths = [".", "a", "a/file", "a/file/x", "a/other", "b/file"]
    assert [path for path in paths if run(system.exists(path))] == [".", "a", "a/file"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no/file", "'no/file' does not exist"),
        ("file/x", "'file/x' cannot be reached: 'file' is not a folder"),
        ("x" * 300, f"'{'x' * 300}': file name too long"),
    ],
    ids=["missing", "beneath a file", "long"],
)
def test_an_error_names_the_path_and_the_cause(system, put, path, message):
    put("file")
    with pytest.raises(RunError) as raised:
        run(system.read(path))
    assert (str(raised.value), raised.value.kind) == (message, "failed")


@pytest.mark.parametrize("kind", ["folder", "pipe", "socket"])
def test_only_regular_files_are_used(system, root, rehearse, monkeypatch, kind):
    monkeypatch.chdir(root)
    os.mkdir("folder")
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    message = f"'{kind}' is a {kind}, not a regular file"
    for method in (system.read, system.stat):
        with pytest.raises(RunError, match=message):
            run(method(kind))
    for action in (Write(kind, b""), Append(kind, b""), Delete(kind), Move(kind, "new")):
        assert rehearse(action).problem == message
    assert run(system.glob(".", None)) == []
    assert run(system.grep([kind], "", literal=False, limit=None)).lines == []


def test_a_huge_file_can_be_measured_but_not_read(system, put):
    os.truncate(put("huge", b"a\n"), MAX_VALUE_BYTES + 1)
    with pytest.raises(RunError, match="'huge' is too large"):
        run(system.read("huge"))
    assert run(system.stat("huge")).line_count == 2


def test_importing_it_loads_nothing_heavy():
    code = (
        "import sys, msgspec; before = {*sys.modules};"
        "import flux.system.local; print(*sys.modules.keys() - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tempfile", "shutil", "platform", "difflib", "re2", "pathspec"} & {*loaded}
