"""A change never mixes encodings or line ends, and never gives a name a look-alike twin."""

import os
from asyncio import run
from unicodedata import normalize

import pytest

from flux.exceptions import Denied
from flux.system.base import Append, Patch, Replacement, SymlinkInPath, Write

WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


def additions(text):
    return [Append("file", text.encode()), Patch("file", (Replacement("x", text),))]


@pytest.mark.parametrize("encoding", WIDE)
def test_nothing_is_added_to_a_file_of_wide_characters(put, rehearse, encoding):
    put("file", "x = 1\r\n".encode(encoding))
    for action in additions("y"):
        assert f"'file' is {encoding[:6].upper()}," in rehearse(action).problem


def test_only_ascii_is_added_to_another_encoding(put, rehearse, do):
    before = b"-\n" * 9000 + b"caf\xe9" + b"\n-" * 9000
    file = put("file", before + b"x")
    for action in additions("\xe9"):
        assert "would mix two encodings" in rehearse(action).problem
    assert "would be lost" in rehearse(Write("file", "caf\ufffd".encode())).problem
    for action in additions("y"):
        do(action)
    assert file.read_bytes() == before + b"yy"
    do(Write("file", "caf\xe9".encode()))


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("before", "added"),
    [
        (b"a\r\n", b"1\r\n2\r\n"),
        (b"\xef\xbb\xbfa\r\nb", b"1\r\n2\r\n"),
        (b"a" * 9000 + b"\r\n", b"1\r\n2\r\n"),
        (b"a\nb\nc\r\n", b"1\n2\r\n"),
        (b"", b"1\n2\r\n"),
    ],
    ids=["crlf", "bom", "long line", "mostly lf", "empty"],
)
def test_append_keeps_crlf(put, do, before, added, whole):
    file = put("file", before)
    do(Append("file", b"1\n2\r\n"), whole)
    assert file.read_bytes() == before + added


@pytest.mark.parametrize(("stored", "given"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_the_other_spelling_of_a_path_is_the_same_file(system, root, put, do, stored, given):
    real, other = (normalize(form, "\xe9t\xe9/caf\xe9.txt") for form in (stored, given))
    file = put(real, b"old")
    if (root / other).exists():
        pytest.skip("this file system takes the spellings for one")
    names = run(system.resolve(other))
    assert (names[0], names[-1]) == (other, real)
    do(Write(names[-1], b"new"))
    assert file.read_bytes() == b"new"
    with pytest.raises(SymlinkInPath):  # Which has a read resolve its path, and try again.
        run(system.read(other))


def test_a_twin_that_appeared_since_the_approval_is_refused(system, root, put, rehearse):
    action = Write("caf\xe9", b"new")
    changes = rehearse(action).changes
    put("cafe\u0301")
    with pytest.raises(Denied):
        run(system.apply(action, changes))
    assert os.listdir(root) == ["cafe\u0301"]
