"""The pure functions at their limits. What each gives is in interpreter/cases/functions.flux."""

import random
import tracemalloc

import pytest

from flux.exceptions import FluxError, InvalidValue
from flux.lang.evaluate import compile_expression
from flux.lang.functions import FUNCTIONS
from flux.lang.parser import parse_expression
from flux.lang.semantics import equal
from flux.values import to_json

MIB = 1024 * 1024


def evaluate(text, **symbols):
    return compile_expression(parse_expression(text))(symbols)


def any_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [any_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 3:
        return {key: any_value(rng, depth - 1) for key in rng.sample("ab", rng.randrange(3))}
    return rng.choice([None, True, False, 0, 1, 1.0, -1, 0.5, "", "1", "a", "(", 10**400])


def test_every_function_has_a_sentence_for_the_manual():
    for function in FUNCTIONS.values():
        assert function.description == function.body.__doc__
        assert function.description.endswith(".")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_arguments_give_a_value_or_a_refusal(name):
    rng = random.Random(name)
    for count in range(1, len(FUNCTIONS[name].inputs) + 1):
        call = compile_expression(parse_expression(f"{name}({', '.join('vwxyz'[:count])})"))
        for _ in range(300):
            symbols = {symbol: any_value(rng) for symbol in "vwxyz"}
            try:
                to_json(call(symbols))
            except FluxError as error:
                assert str(error)


def test_dedupe_and_sort_agree_with_equality():
    rng = random.Random(1)
    items = [any_value(rng) for _ in range(300)]
    firsts = [a for at, a in enumerate(items) if not any(equal(a, b) for b in items[:at])]
    assert equal(evaluate("dedupe(items)", items=items), firsts)
    assert evaluate("sort(items) == sort(reverse(items))", items=items)


def test_long_lists_are_told_apart_by_hash():
    items = [{"id": n * (2**61 - 1)} for n in range(20_000)]
    sizes = "[len(dedupe(items)), len(compare(items, items).common), len(count_by(items, 'id'))]"
    assert evaluate(sizes, items=items) == [20_000] * 3


@pytest.mark.parametrize(
    "call",
    [
        "repeat(s, 1000000000000)",
        "replace(s, 'a', s)",
        "replace(s, '', s)",
        "join([1, 2, 3, 4], s)",
        "concat(s, s, s)",
        "merge([[s], [s], [s]])",
        "flatten([[s], [s], [s]])",
        "split(s, '')",
        "split(s, 'a')",
        "round(1.5, 1000000000)",
        "round(1, -1000000000)",
        "html_to_markdown(s)",
    ],
)
def test_a_huge_result_is_refused_before_it_is_built(call):
    text = "a" * 30 * MIB
    evaluate("[html_to_markdown(''), round(1)]")  # Imports are not part of the measure.
    tracemalloc.start()
    try:
        with pytest.raises(InvalidValue, match="at most"):
            evaluate(call, s=text)
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


def test_too_many_matches_are_refused():
    with pytest.raises(InvalidValue, match="at most 500,000 matches"):
        evaluate("regex_extract(repeat('a', 30000000), '', all: true)")


def test_a_bad_pattern_is_not_logged(capfd):
    with pytest.raises(InvalidValue, match="missing \\)"):
        evaluate("regex_match('a', '(')")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("html", "limit"),
    [
        pytest.param("<div>" * 100_000, "100 levels", id="depth"),
        pytest.param("<blockquote>" * 99 + "a\n" * MIB, "64 MiB", id="margins"),
        pytest.param("<tr>" + "<td colspan=999>" * 20_000, "64 MiB", id="columns"),
    ],
)
def test_html_past_a_limit_is_refused(html, limit):
    with pytest.raises(InvalidValue, match=limit):
        evaluate("html_to_markdown(html)", html=html)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        pytest.param("<div>" * 100 + "a", "a", id="deepest"),
        pytest.param("<p>a" * 200, "\n\n".join("a" * 200), id="no end tags"),
        ("https://example.com/a.html", "https://example.com/a.html"),
        ("<soup>a</soup>", "a"),
        ("<ol start='²'><li>a", "1. a"),
    ],
)
def test_untidy_html_is_read(html, markdown):
    assert evaluate("html_to_markdown(html)", html=html) == markdown
