"""The pattern language that searches and policy rules share."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flux.exceptions import InvalidValue
from flux.system.globs import compile_glob


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*.py", ["a.py", "x/y/.b.py", "new\nline.py"], ["a.pyc", "a.py/b", "a.PY", "a.py\n"]),
        ("/*.py", ["a.py"], ["x/a.py"]),
        ("./a", ["a"], ["x/a"]),
        ("src/*", ["src/a"], ["src", "src/a/b", "x/src/a"]),
        ("src/**", ["src/a", "src/a/.b"], ["src", "srcs/a"]),
        ("src/", ["src/a/b"], ["src"]),
        ("**", ["a", "a/b"], []),
        ("a/**/b/**/c", ["a/b/c", "a/x/b/b/y/c"], ["a/c", "a/xb/c"]),
        ("a?[b-d][!x]", ["a.cy"], ["a/cy", "a.ey", "a.cx", "a.c/"]),
        ("[]a-]", ["]", "a", "-"], ["b"]),
        ("{*.{c,h},docs/*}", ["x/a.h", "docs/a"], ["a.o", "x/docs/a"]),
        ("a{,b},c", ["a,c", "ab,c"], ["a"]),
        (r"\[id\]\*(+).ts", ["[id]*(+).ts"], ["i*(+).ts"]),
        ("*a" * 30 + "*b", ["a" * 200 + "b"], ["a" * 200]),
        ("**/a/" * 30 + "b", ["a/" * 200 + "b"], ["a/" * 200 + "c"]),
    ],
)
def test_matching(pattern, matching, others):
    assert list(filter(compile_glob(pattern), matching + others)) == matching


def test_case_can_be_ignored():
    assert compile_glob("Private/**", ignore_case=True)("pRIVATE/key")


@pytest.mark.parametrize(
    "pattern", ["", "[a", "[]", "[!]", "{a,b", "a}", "a\\", "[z-a]", "{a,b}" * 20, "{" * 2000]
)
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(InvalidValue, match="not a valid glob"):
        compile_glob(pattern)


def plainly(patterns, names):
    if not patterns or not names:
        return not patterns and not names
    if patterns[0] == "**":
        rests = (plainly(patterns[1:], names[skip:]) for skip in range(len(names)))
        return len(patterns) == 1 or any(rests)
    return fnmatchcase(names[0], patterns[0]) and plainly(patterns[1:], names[1:])


@given(
    st.lists(st.just("**") | st.text("ab*?", min_size=1, max_size=5), min_size=1, max_size=5),
    st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=6),
)
def test_it_agrees_with_trying_every_way(patterns, names):
    assert compile_glob("/" + "/".join(patterns))("/".join(names)) == plainly(patterns, names)
