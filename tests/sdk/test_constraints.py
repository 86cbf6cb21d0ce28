"""What a parameter or an output type says of its values is shown to the model, and holds."""

import asyncio
import re
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Generic, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import annotated_types as at
import msgspec
import pydantic
import pytest
from msgspec import Meta
from pydantic import Field, PositiveInt, conint, conlist, constr
from typing_extensions import TypeAliasType

from flux import Agent, Flux, Runner, tool
from flux.exceptions import UserError
from flux.testing import ScriptedModel

T = TypeVar("T")


@dataclass(frozen=True)
class Line:
    price: Annotated[float, Field(gt=0, description="In euros.")]
    count: int = Field(1, le=9)


class Address(TypedDict):
    zip: Annotated[str, Field(pattern=r"^\d{5}$")]
    floor: NotRequired[PositiveInt]
    country: Annotated[str, Field(default="NO")]


@dataclass
class Order:
    lines: Annotated[list[Line], at.MinLen(1)]
    to: Address | None = None
    tags: list[str] = Field(default_factory=list)  # noqa: RUF009
    parts: "list[Order]" = field(default_factory=list)
    total: float = field(init=False)

    def __post_init__(self):
        self.total = sum(line.price * line.count for line in self.lines)
        if self.total > 1000:
            raise ValueError("too dear")


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Crate(Box[PositiveInt]):
    pass


class Point(NamedTuple):
    x: PositiveInt
    y: int = 0


class Cat(msgspec.Struct, tag=True, rename="camel"):
    lives_left: PositiveInt


class Dog(msgspec.Struct, tag=True):
    pass


@pydantic.dataclasses.dataclass
class Even:
    n: int = Field(2, gt=0)

    @pydantic.field_validator("n")
    @classmethod
    def even(cls, n):
        assert n % 2 == 0
        return n


class Opaque:
    pass


@dataclass
class HalfOpaque:
    handle: Opaque
    n: PositiveInt


def taking(kind, *default):
    got = []

    def take(x):
        got.append(x)

    take.__annotations__, take.__defaults__ = {"x": kind}, default
    return tool(take), got


def call(made, **arguments):
    return asyncio.run(made.execute(None, arguments))


@pytest.mark.parametrize(
    ("kind", "good", "arrives", "bad"),
    [
        (Annotated[float, Field(gt=0, le=500)], 500, 500.0, [-99999, 0, 500.5]),
        (Annotated[int, at.Interval(ge=1, lt=4), at.MultipleOf(2)], 2, 2, [0, 3, 4]),
        (PositiveInt, 1, 1, [0]),
        (conint(ge=2, strict=True), 2, 2, [1, "2"]),
        (constr(min_length=2, pattern="^[a-z$]+$"), "a$", "a$", ["a", "AB", "ab\n"]),
        (Annotated[str, Field(pattern=re.compile("b"))], "abc", "abc", ["a"]),
        (conlist(PositiveInt, max_length=1), [1], [1], [[0], [1, 1]]),
        (dict[str, tuple[PositiveInt, ...]], {"a": [1]}, {"a": (1,)}, [{"a": [0]}]),
        (PositiveInt | None, None, None, [0]),
        (Annotated[int | None, Field(gt=0)], None, None, [0]),
        (Annotated[int | None, Meta(gt=0)], 1, 1, [0]),
        (Annotated[PositiveInt | None, Field(ge=-5, lt=3), at.Le(7)], 2, 2, [0, 3]),
        (Annotated[constr(pattern="a$") | None, at.MaxLen(2)], "ba", "ba", ["b", "bba"]),
        (NewType("Seats", PositiveInt), 1, 1, [0]),
        (TypeAliasType("Some", list[T], type_params=(T,))[PositiveInt], [1], [1], [[0]]),
        (frozenset[Line], [{"price": 1}], {Line(1, 1)}, [[{"price": 1, "count": 10}]]),
        (Address, {"zip": "12345"}, {"zip": "12345", "country": "NO"}, [{"zip": "1"}, {}]),
        (Box[PositiveInt], {"item": 1}, Box(1), [{"item": 0}]),
        (Crate, {"item": 1}, Crate(1), [{"item": 0}]),
        (Point, [1], Point(1), [[0]]),
        (Cat | Dog, {"type": "Cat", "livesLeft": 1}, Cat(1), [{"type": "Cat", "livesLeft": 0}]),
        (Even, {}, Even(2), [{"n": 0}, {"n": 3}]),
        (Annotated[int, "a note", Opaque()], 1, 1, ["1"]),
    ],
)
def test_a_call_that_breaks_a_constraint_does_not_run(kind, good, arrives, bad):
    made, got = taking(kind)
    assert [call(made, x=value).success for value in (*bad, good)] == [False] * len(bad) + [True]
    assert got == [arrives]


def test_the_model_is_shown_bounds_descriptions_and_defaults():
    @tool
    def book(
        amount: Annotated[float, Field(gt=0, le=500, description="In euros.")],
        code: str = Field(pattern="^[A-Z]+$"),
        seats: int = Field(2, ge=1),
        note: Annotated[str | None, at.MaxLen(5)] = None,
    ): ...

    assert book.parameters_schema["required"] == ["amount", "code"]
    assert book.parameters_schema["properties"] == {
        "amount": {
            "type": "number",
            "exclusiveMinimum": 0,
            "maximum": 500,
            "description": "In euros.",
        },
        "code": {"type": "string", "pattern": "^[A-Z]+$"},
        "seats": {"type": "integer", "minimum": 1, "default": 2},
        "note": {"type": ["string", "null"], "maxLength": 5},
    }


def test_a_fields_default_arrives_as_its_value_and_is_never_shared():
    @tool
    def book(
        row: Annotated[int, Field(default=7)],
        seats: int = Field(2),
        /,
        names: list[str] = Field(default_factory=list),  # noqa: B008
        meals: list[str] = Field(["fish"]),  # noqa: B008
        limit: int = Field(None, gt=0),
    ):
        names.append("Ada")
        meals.append("soup")
        return row, seats, names, meals, limit

    expected = "(7, 2, ['Ada'], ['fish', 'soup'], None)"
    assert [call(book).output, call(book, limit=None).output] == [expected] * 2


def test_nested_classes_are_checked_and_then_made_as_themselves():
    made, got = taking(Order)
    inner = {"lines": [{"price": 2, "count": 3}], "to": {"zip": "12345", "floor": 0}}
    order = {"lines": [{"price": 1}], "parts": [inner]}
    assert "$.parts[0].to.floor" in call(made, x=order).output
    assert "too dear" in call(made, x={"lines": [{"price": 1001}]}).output
    del inner["to"]
    assert call(made, x=order).success
    assert got == [Order([Line(1, 1)], None, [], [Order([Line(2, 3)], None, [])])]
    line = made.parameters_schema["properties"]["x"]["properties"]["lines"]["items"]
    assert line == {
        "type": "object",
        "properties": {
            "price": {"type": "number", "exclusiveMinimum": 0, "description": "In euros."},
            "count": {"type": "integer", "maximum": 9, "default": 1},
        },
        "required": ["price"],
    }


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[int, pydantic.AfterValidator(abs)],
        list[Annotated[str, at.Predicate(str.islower)]],
        Annotated[date, Field(gt=date(2020, 1, 1))],
        Annotated[str, Field(gt=0)],
        Annotated[Any, at.Gt(0)],
        Annotated[float, Field(multiple_of=0.01)],
        Annotated[str, Field(pattern=r"\p{L}")],
        Annotated[str, Field(pattern=re.compile("a", re.IGNORECASE))],
        Annotated[constr(pattern="a"), Field(pattern="b")],
        Annotated[int, Field(default_factory=lambda data: 1)],
        constr(strip_whitespace=True),
        pydantic.HttpUrl,
        pydantic.FilePath,
        HalfOpaque,
        "Annotated[int, NotImported(gt=0)]",
        "Annotated[list[int], NotImported(1)]",
    ],
    ids=str,
)
def test_a_constraint_that_cannot_be_enforced_is_refused_when_the_tool_is_made(kind):
    with pytest.raises(UserError, match="take: 'x' has a constraint that Flux cannot enforce"):
        taking(kind)


def test_an_answer_that_breaks_a_constraint_is_repaired():
    model = ScriptedModel(['{"price": -5}', '{"price": 5, "count": null}'])
    agent = Agent(name="till", model=model, output_type=Line)
    assert Runner.run_sync(agent, "price it").final_output == Line(5, 1)


def test_a_hosts_operation_is_held_to_its_constraints(tmp_path):
    async def run():
        async with Flux(tmp_path) as host:

            @host.operation(effects=["read"])
            def quote(amount: Annotated[float, Field(gt=0)], seats: int = Field(2)):
                return amount * seats

            return [await host.run_flow(f"flow f\n  return quote({n})\n") for n in (5, -5)]

    good, bad = asyncio.run(run())
    assert (good.result, bad.status) == (10, "failed")


def test_a_program_without_pydantic_does_not_import_it():
    program = (
        "import sys, typing, flux, annotated_types\n"
        "def f(n: typing.Annotated[int, annotated_types.Gt(0)]): ...\n"
        "assert 'exclusiveMinimum' in str(flux.tool(f).parameters_schema)\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
