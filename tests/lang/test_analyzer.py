"""In problems/, a guilty line ends in `#!` and its error, or `#?` and its warning.

No other line has a problem.
"""

import gc
import re
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from flux.lang.check import check, load
from flux.lang.diagnostics import InvalidProgram, render
from flux.lang.signature import Signature, Slot

STRING = frozenset({"string"})
LIMIT = Slot("limit", frozenset({"integer"}), required=False)
OPERATIONS = {
    "read": Signature("read", (Slot("path", STRING), LIMIT), STRING),
    "write": Signature("write", (Slot("path", STRING), Slot("content", STRING))),
    "now": Signature("now", ()),
    "append": Signature(
        "append",
        (Slot("path", STRING), Slot("content", STRING, required=False)),
        effects=frozenset({"write_file"}),
        idempotency="non_idempotent",
    ),
    "detect_intent": Signature("detect_intent", (), internal=True),
}

PROGRAMS = sorted(Path(__file__).with_name("problems").glob("*.flux"))


def problems_of(source):
    return check(source, "main.flux", OPERATIONS)[1]


def shown(source):
    return render(problems_of(source), "main.flux", source).split("\n")


def chain(length, last):
    ops = "".join(f"op step{n}\n  step{n + 1}()\n" for n in range(1, length))
    return f"{ops}op step{length}\n  {last}\n"


@pytest.mark.parametrize("file", PROGRAMS, ids=lambda file: file.stem)
def test_each_problem_is_reported_on_its_line_and_nothing_else(file: Path) -> None:
    source = file.read_text()
    expected = [
        (number, "error" if mark == "!" else "warning", fragment.strip())
        for number, line in enumerate(source.split("\n"), 1)
        for mark, fragment in re.findall(r"#([!?])([^#]*)", line)
    ]
    problems = problems_of(source)
    assert [(p.at.line, p.severity) for p in problems] == [each[:2] for each in expected], problems
    for problem, (*_, fragment) in zip(problems, expected, strict=True):
        assert fragment in problem.message


@seed(3)
@settings(max_examples=200, deadline=None, database=None)
@given(st.sampled_from(PROGRAMS), st.randoms(use_true_random=True))
def test_a_damaged_program_is_still_analyzed_and_shown(file: Path, random) -> None:
    words = re.findall(r"\w+|\W", re.sub(r" *#[!?].*", "", file.read_text()))
    for _ in range(8):
        words[random.randrange(len(words))] = random.choice(["", *words])
    assert len(shown("".join(words))) == 3 * len(problems_of("".join(words)))


def test_ops_nest_sixteen_deep_and_a_longer_chain_is_one_error() -> None:
    assert problems_of(chain(16, "now()")) == []
    for length in (17, 3000):
        [problem] = problems_of(chain(length, "now()"))
        assert "nest at most 16 deep" in problem.message
    [problem] = problems_of(chain(3000, "step1()"))
    assert "step20 -> … -> step3000 -> step1" in problem.message


def test_the_deepest_nesting_in_the_deepest_ops_is_looked_through() -> None:
    blocks = "".join(f"{' ' * depth}retry 2\n" for depth in range(1, 99))
    calls = [*(f"step{n}()" for n in range(1, 16)), "append('a', content: 'b')"]
    ops = "".join(f"op step{n}\n{blocks}{' ' * 99}{call}\n" for n, call in enumerate(calls))
    [problem] = problems_of(f"{ops}flow main\n  retry 2\n    step0()\n    now()\n")
    assert "'append', which 'step0' calls," in problem.message


def test_a_warning_does_not_stop_loading_and_the_collector_is_left_running() -> None:
    assert load("flow main\n  return 1\n  2\n", "main.flux", OPERATIONS).declarations
    assert gc.isenabled()


def test_the_caret_is_under_the_guilty_word_of_a_list() -> None:
    assert shown("agent a\n  tools [read,\n    web.fetch] # web.fetch\n")[1:] == [
        "  3 |     web.fetch] # web.fetch",
        "    |     ^^^^^^^^^",
    ]


def test_carets_line_up_past_tabs_and_wide_characters() -> None:
    assert shown("flow main\n  ['日本e\u0301\x1b',\tnope]")[1:] == [
        "  2 |   ['日本e\u0301\ufffd',    nope]",
        "    | " + " " * 16 + "^^^^",
    ]


def test_a_long_line_is_shown_as_a_window_around_the_caret() -> None:
    _, line, carets = shown(f"flow main\n  [{'1, ' * 5000}nope{', 1' * 5000}]")
    assert line.startswith("  2 | …") and line.endswith("…") and len(line) < 200
    assert line[carets.index("^") : len(carets)] == "nope"


def test_loading_shows_every_error_and_syntax_alone_needs_no_operations() -> None:
    source = "flow main\n  raed('a')\n  return x\n"
    assert load(source, "main.flux", None).file == "main.flux"
    with pytest.raises(InvalidProgram) as caught:
        load(source, "main.flux", OPERATIONS)
    assert str(caught.value).split("\n") == [
        "main.flux:2:3: error: unknown operation 'raed'; did you mean 'read'?",
        "  2 |   raed('a')",
        "    |   ^^^^",
        "main.flux:3:10: error: unbound symbol 'x'",
        "  3 |   return x",
        "    |          ^",
    ]


def test_a_flood_of_mistakes_is_reported_whole_with_suggestions_for_the_first() -> None:
    body = "".join(f"  value_{n + 1} = valeu_{n}\n" for n in range(1000))
    _, problems = check(f"flow main(value_0: Any)\n{body}", "main.flux", OPERATIONS)
    assert len(problems) == 1000
    assert "did you mean 'value_0'" in problems[0].message
    assert problems[-1].message == "unbound symbol 'valeu_999'"
