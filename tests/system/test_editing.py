"""An edit changes the bytes that it matches and no others, or says why it cannot."""

import pytest

from flux.system.base import Patch, Replacement


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\n", "a\nb", "1\n2\n3", b"1\n2\n3\n"),
        (b"a\nb\n", "a\r\nb", "1\r\n2", b"1\n2\n"),
        (b"a\r\nb\r\n", "a\nb", "1\n2\n3", b"1\r\n2\r\n3\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "1\r\n2", b"1\r\n2\r\n"),
        (b"a\r\nb\r\n", "b", "1\n2", b"a\r\n1\r\n2\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\nc", "a", "1\n2", b"1\r\n2\r\nb\nc"),
        (b"a\r\nb\nc", "c", "1\n2", b"a\r\nb\n1\n2"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "1\n2\n3", b"1\r\n2\n3\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nx\nb\nc", b"a\r\nx\r\nb\nc\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "b\nc", b"b\nc\r\n"),
        (b"a\r\r\nb\r\n", "b", "c", b"a\r\r\nc\r\n"),
        (b"a", "a", "1\r\n2\n", b"1\r\n2\n"),
        (b"\xef\xbb\xbfa\xff\x00", "a", "é", b"\xef\xbb\xbf\xc3\xa9\xff\x00"),
        (b"\xef\xbb\xbfa", "\ufeffa", "b", b"\xef\xbb\xbfb"),
    ],
)
def test_line_ends_and_other_bytes_stay(put, do, before, old, new, after):
    file = put("file", before)
    do(Patch("file", (Replacement(old, new),)))
    assert file.read_bytes() == after


def test_everywhere_gives_each_match_its_own_line_end(put, do):
    file = put("file", b"a\r\nb\na\n")
    do(Patch("file", (Replacement("a", "1\n2", everywhere=True), Replacement("2\nb", "2\nc"))))
    assert file.read_bytes() == b"1\r\n2\r\nc\n1\n2\n"


@pytest.mark.parametrize(
    ("content", "old", "problem"),
    [
        (b"a", "", "the text to replace is empty"),
        (b"a\nb\na\n", "a", "has 2 matches, on lines 1, 3;"),
        (b"x\nx\nx\n", "x\nx\n", "has 2 matches, on lines 1, 2;"),
        (b"a\n" * 500, "a", "has 500 matches, on lines 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and further"),
        (
            b"import os\n\ndef total(items):\n\treturn sum(items)\n",
            "def total(items):\n    return sum(items)",
            "not found; the nearest is at line 3:\ndef total(items):\n\treturn sum(items)",
        ),
        (b"filler\n" * 99_999 + b"def far():\n  pass\n", "def far():\npass", "at line 100000:"),
    ],
    ids=["empty", "two", "overlapping", "many", "near", "far"],
)
def test_a_failed_edit_says_why(put, rehearse, content, old, problem):
    put("file", content)
    assert problem in rehearse(Patch("file", (Replacement(old, "new"),))).problem


@pytest.mark.parametrize("content", [b"", b"nothing alike\n"])
def test_text_that_is_not_near_is_not_shown(put, rehearse, content):
    put("file", content)
    problem = rehearse(Patch("file", (Replacement("x = 42", ""),))).problem
    assert problem == "cannot edit 'file': the text to replace was not found"


def test_an_edit_cannot_grow_a_file_without_bound(put, rehearse):
    put("file", b"a" * 100_000)
    edit = Replacement("a", "b" * 100_000, everywhere=True)
    assert "would grow past the limit" in rehearse(Patch("file", (edit,))).problem
