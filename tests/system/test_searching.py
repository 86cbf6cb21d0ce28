"""`glob` lists what git would, and `grep` finds what a search of each line would."""

import os
import shutil
import subprocess
import sys
from asyncio import run

import pytest

from flux.exceptions import Denied, InvalidValue, RunError
from flux.system.base import Match


@pytest.fixture
def grep(system):
    def grep(paths, pattern, literal=False, limit=None):
        return run(system.grep(paths, pattern, literal=literal, limit=limit)).lines

    return grep


@pytest.mark.parametrize(
    ("path", "pattern", "found"),
    [
        (".", None, [".env", "a.py", "src/b.py", "src/deep/c.py"]),
        (".", "*.py", ["a.py", "src/b.py", "src/deep/c.py"]),
        ("src", "deep/*", ["src/deep/c.py"]),
        ("src", "./*.py", ["src/b.py"]),
        ("src/b.py", "*.py", ["src/b.py"]),
        ("src/b.py", "*.md", []),
    ],
)
def test_glob(system, put, path, pattern, found):
    for file in ("src/deep/c.py", "src/b.py", "a.py", ".env", ".git/x.py", "src/.git", "state/x"):
        put(file)
    assert run(system.glob(path, pattern)) == found


def test_glob_needs_its_path_to_exist(system):
    with pytest.raises(RunError, match="'nowhere' does not exist"):
        run(system.glob("nowhere", None))


def test_glob_lists_only_links_to_files_within_reach(system, root, put):
    for file in ("real/file", "state/file", "../outside"):
        put(file)
    for index, target in enumerate(["real/file", "real", "state/file", "../outside", "no", "5"]):
        (root / str(index)).symlink_to(target)
    assert run(system.glob(".", None)) == ["0", "real/file"]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no such names")
def test_glob_leaves_out_names_that_are_not_utf8(system, put):
    put(os.fsdecode(b"\xff"))
    put("é")
    assert run(system.glob(".", None)) == ["é"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is the oracle")
@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log",
        "\ufeffbuild/\r\n/top\r\n",
        "build\n!build/keep.log",
        "build/*\n!build/keep.log",
        "build/**\n!build/deep/",
        "*\n!*/\n!*.py",
        "*.log\n!src/",
        "**/deep/*.py\nsrc/**/top",
        "*/",
        "/*\n!/src",
        "**/",
        "# a.py\n\\#x\ntwo words \n[z-a]\n!\n[\na\\",
        "*a" * 20 + "*b",
    ],
)
def test_glob_ignores_what_git_ignores(system, root, put, rules):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=root, env=environment, text=True)

    git("init", "-q")
    for folder in ("", "build/", "build/deep/", "src/", "src/deep/", "src/deep/build/"):
        for name in ("a.py", "a.log", "keep.log", "a.tmp", "top", "#x", "two words", "a" * 60):
            put(folder + name)
    put("src/build")
    put(".gitignore", rules.encode())
    put("src/.gitignore", b"!a.log\n/a.py\n!/a.tmp\n")
    put(".git/info/exclude", b"*.tmp\n")
    listed = sorted(git("ls-files", "-zo", "--exclude-standard").split("\0")[:-1])
    assert run(system.glob(".", None)) == listed
    if beneath := [path for path in listed if path.startswith("src/deep/")]:
        assert run(system.glob("src/deep", None)) == beneath


@pytest.mark.parametrize(
    ("file", "rules"),
    [(".gitignore", b"vendor/\ndist/"), (".gitignore", b"vendor/**"), ("vendor/.gitignore", b"*")],
)
def test_an_ignored_path_is_searched_when_it_is_named(system, put, file, rules):
    put(file, rules)
    put("vendor/lib/dist/a.js")
    assert run(system.glob(".", "*.js")) == []
    for path in ("vendor", "vendor/lib", "vendor/lib/dist/a.js"):
        assert run(system.glob(path, "*.js")) == ["vendor/lib/dist/a.js"]


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("o", [1, 2]),
        ("^one", [1]),
        ("two$", [2]),
        (r"\Atwo two\z", [2]),
        ("^$", [3]),
        ("", [1, 2, 3, 4]),
        (r"one\s+two|one[^x]two|one\ntwo|(?s:one.two)|one\Ctwo", []),
        (r"\s$", []),
        ("(?i)É", [4]),
    ],
)
def test_grep_matches_within_lines(put, grep, end, pattern, lines):
    put("file", end.join([b"\xef\xbb\xbfone", b"two two", b"", b"\xff\xc3\xa9", b""]))
    texts = ["one", "two two", "", "\ufffdé"]
    assert grep(["file"], pattern) == [Match("file", line, texts[line - 1]) for line in lines]


def test_grep_literal_order_and_limit(put, grep):
    put("a", b"f(x.\nfix\nf(x.")
    put("sub/b", b"f(x.")
    found = [Match("sub/b", 1, "f(x."), Match("a", 1, "f(x."), Match("a", 3, "f(x.")]
    for limit in (None, 0, 1, 2, 9):
        assert grep(["sub/b", "a"], "f(x.", literal=True, limit=limit) == found[:limit]
    assert grep(["a"], ".\nfix", literal=True) == []


def test_grep_says_what_it_skips(system, root, put):
    put("real/text", b"hit")
    put("binary", b"filler\n" * 300_000 + b"\0\x01hit")
    (root / "link").symlink_to("real/text")
    (root / "linked").symlink_to("real")
    paths = ["binary", "link", "linked/text", "gone/file", "real/gone", "real/text"]
    found = run(system.grep(paths, "hit", literal=False, limit=None))
    assert (found.lines, list(found.skipped)) == ([Match("real/text", 1, "hit")], paths[:-1])


@pytest.mark.parametrize("path", ["state/file", "../file"])
def test_grep_is_confined(put, grep, path):
    put(path, b"hit")
    with pytest.raises(Denied):
        grep([path], "hit")


def test_grep_counts_lines_across_a_large_file(put, grep):
    long = "hit" + "x" * 3_000_000 + "end"
    put("file", b"filler\r\n" * 300_000 + long.encode() + b"\r\nfiller\r\nhit end")
    found = [Match("file", 300_001, long), Match("file", 300_003, "hit end")]
    assert grep(["file"], "^hit.*end$") == found


@pytest.mark.parametrize("pattern", ["(open", "*a", r"(a)\1", "(?<=a)b"])
def test_a_bad_pattern_is_invalid_and_quiet(grep, capfd, pattern):
    with pytest.raises(InvalidValue, match="not a valid RE2 pattern"):
        grep([], pattern)
    assert capfd.readouterr().err == ""


def test_grep_can_stop_at_the_first_match_of_each_file(system, put):
    put("plain", b"a\nb\nb\n")
    put("marked", b"\xef\xbb\xbfb\nb\n")
    found = run(system.grep(["plain", "marked"], "b", literal=True, limit=None, first_only=True))
    assert found.lines == [Match("plain", 2, "b"), Match("marked", 1, "b")]
