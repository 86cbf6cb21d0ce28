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


@pytest.mark.parametrize(
    ("line", "old", "note"),
    [
        ("x =\xa01", "x = 1", "4: the file has U+00A0 NO-BREAK SPACE where you gave U+0020 SPACE"),
        ("x = 1", "x =\xa01", "4: the file has U+0020 SPACE where you gave U+00A0 NO-BREAK SPACE"),
        ("to\u200btal", "total", "3: the file has U+200B ZERO WIDTH SPACE where you gave nothing"),
        ("p\u0430ss", "pass", "U+0430 CYRILLIC SMALL LETTER A where you gave U+0061 LATIN"),
        ("it\u2019s so", "it's so", "U+2019 RIGHT SINGLE QUOTATION MARK where you gave U+0027"),
        ("cafe\u0301 x", "caf\xe9 x", "U+0301 COMBINING ACUTE ACCENT where you gave U+00E9"),
        ("\tgo()", "    go()", "U+0009 TAB where you gave U+0020 SPACE (4 times)"),
        ("go() ", "go()\nend", "5: the file has U+0020 SPACE where you gave nothing"),
        ("word " * 60 + "10\u202fkm away", "10 km", "303: the file has U+202F NARROW NO-BREAK"),
    ],
)
def test_a_difference_that_cannot_be_seen_is_spelled_out(put, rehearse, line, old, note):
    put("file", f"start\n{line}\nend\n".encode())
    last = rehearse(Patch("file", (Replacement(old, "new"),))).problem.splitlines()[-1]
    assert last.startswith("(line 2, column ")
    assert note in last


def test_no_character_of_a_line_that_plainly_differs_is_named(put, rehearse):
    put("file", "the password = s\xe9cret\n".encode())
    problem = rehearse(Patch("file", (Replacement("the password = [MASK]", ""),))).problem
    assert problem.endswith("line 1:\nthe password = s\xe9cret")
