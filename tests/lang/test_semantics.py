"""What values mean, apart from any syntax."""

import pytest

from flux.exceptions import InvalidValue
from flux.lang.semantics import check_size, conform, from_json, json_types, schema_of, truthy
from flux.lang.tree import Span, Type
from flux.values import MAX_VALUE_BYTES, Json, to_json

AT = Span(1, 1)
NUMBERS = Type("List", Type("Number", at=AT), at=AT)
CLAIM = Type("Claim", at=AT)


def test_only_the_listed_values_are_false() -> None:
    assert not any(map(truthy, [None, False, 0, "", "false", "0", [], {}]))
    assert all(map(truthy, [True, -1, 0.5, " ", "False", "null", [0], {"a": None}]))


def test_a_value_of_the_wrong_type_is_refused_by_its_place() -> None:
    conform([1, 2.5], NUMBERS, "input 'xs'")
    conform(None, CLAIM, "input 'claim'")
    with pytest.raises(InvalidValue) as caught:
        conform([1, True], NUMBERS, "input 'xs'")
    assert str(caught.value) == "input 'xs' must be List<Number>, but item [1] is the Bool true"


def test_types_translate_to_json_schema() -> None:
    assert schema_of(NUMBERS) == {"type": "array", "items": {"type": "number"}}
    assert schema_of(CLAIM) == {}
    assert [json_types(each) for each in (NUMBERS, CLAIM, None)] == [{"array"}, set(), set()]


def test_json_is_read_with_exact_integers_and_no_whole_floats() -> None:
    read = from_json('[1.0, 1e2, 0.5, {"n": 123456789012345678901234567890}]')
    assert to_json(read) == '[1,100,0.5,{"n":123456789012345678901234567890}]'


@pytest.mark.parametrize(
    "text",
    ["", "{", "NaN", "1e999", '"\\ud800"', "9" * 4301, "[" * 101 + "]" * 101, "[" * 100_000],
    ids=lambda text: text[:8],
)
def test_text_that_is_no_value_is_refused(text: str) -> None:
    with pytest.raises(InvalidValue):
        from_json(text)


def test_the_size_limit_counts_bytes_of_json() -> None:
    check_size("x" * (MAX_VALUE_BYTES - 2))
    for value in ("x" * (MAX_VALUE_BYTES - 1), ["é" * (MAX_VALUE_BYTES // 2)]):
        with pytest.raises(InvalidValue, match="64 MiB"):
            check_size(value)


@pytest.mark.parametrize(
    ("copies", "allowed", "refused", "limit"), [(1, 100, 101, "100 levels"), (2, 10, 90, "64 MiB")]
)
def test_nested_and_shared_structure_is_measured_without_expanding_it(
    copies: int, allowed: int, refused: int, limit: str
) -> None:
    levels: list[Json] = [0]
    for _ in range(refused):
        levels.append([levels[-1]] * copies)
    check_size(levels[allowed])
    with pytest.raises(InvalidValue, match=limit):
        check_size(levels[refused])
