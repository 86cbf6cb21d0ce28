"""Schemas come from types, and what a schema admits arrives as those types."""

from __future__ import annotations

import asyncio
import enum
import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

import jsonschema_rs
import pydantic
import pytest

from flux.exceptions import InvalidValue, UserError
from flux.lang import effects
from flux.schemas import Function, Shape, declarations, declared, to_value
from flux.utils import function_to_schema

if TYPE_CHECKING:
    from decimal import Decimal

    from flux.context import ToolContext


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Book:
    title: str
    pages: int


class Place(TypedDict):
    city: str


class Owner(pydantic.BaseModel):
    name: str


class Pet(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)
    owner: Owner


@dataclass
class Tree:
    children: list[Tree] = field(default_factory=list)


class Chain(pydantic.BaseModel):
    next: Chain | None = None


def call(func, arguments, context=None):
    return asyncio.run(Function(func).call(arguments, context))


def test_a_schema_has_the_types_defaults_and_notes_of_its_function():
    def find(query: str, limit: int | None = None, order: Literal["new", "old"] = "new"):
        """Find things.

        Args:
            query (str): What to look for,
                such as: cats.
            limit: How many.

        Returns:
            order: not a parameter's note.
        """

    assert function_to_schema(find) == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to look for, such as: cats."},
            "limit": {"type": ["integer", "null"], "description": "How many."},
            "order": {"type": "string", "enum": ["new", "old"], "default": "new"},
        },
        "required": ["query"],
        "additionalProperties": False,
    }
    assert Function(find).description.startswith("Find things.\n\nReturns:")


def test_arguments_arrive_as_their_types_by_a_schema_with_no_references():
    def take(colour: Colour, books: list[Book], place: Place, pet: Pet | None, file: Path):
        return colour, books, place, pet, file

    given = {
        "colour": "red",
        "books": [{"title": "Emma", "pages": 3}],
        "place": {"city": "Oslo"},
        "pet": {"age": 2, "owner": {"name": "Ada"}},
        "file": "a/b",
    }
    schema = function_to_schema(take)
    assert "$" not in json.dumps(schema)
    assert list(schema["properties"]["books"]["items"]["properties"]) == ["title", "pages"]
    assert jsonschema_rs.is_valid(schema, given)
    assert not jsonschema_rs.is_valid(schema, given | {"pet": {"age": 2, "owner": {}}})
    pet = Pet(age=2, owner=Owner(name="Ada"))
    got = call(take, given)
    assert got == (Colour.RED, [Book("Emma", 3)], {"city": "Oslo"}, pet, Path("a/b"))
    assert to_value(got) == list(given.values())


def test_recursive_types_keep_their_definitions_at_the_top():
    def walk(tree: Tree, chains: list[Chain]): ...

    schema = function_to_schema(walk)
    assert set(schema["$defs"]) == {"Tree", "Chain"}
    good = {"tree": {"children": [{"children": []}]}, "chains": [{"next": {"next": None}}]}
    assert jsonschema_rs.is_valid(schema, good)
    assert not jsonschema_rs.is_valid(schema, good | {"chains": [{"next": {"next": 1}}]})
    assert not jsonschema_rs.is_valid(schema, good | {"tree": {"children": [{"children": 1}]}})


def test_star_parameters_are_not_required_and_take_what_is_left():
    def gather(first: int, /, *rest, flag: bool = False, **more: float):
        return first, rest, flag, more

    schema = function_to_schema(gather)
    assert (list(schema["properties"]), schema["required"]) == (["first", "flag"], ["first"])
    assert schema["additionalProperties"] == {"type": "number"}
    assert call(gather, {"first": 1, "x": 2.5}) == (1, (), False, {"x": 2.5})


def test_the_context_goes_to_a_parameter_that_is_untyped_or_typed_for_it():
    def untyped(ctx, **more):
        return ctx

    def typed(amount: Decimal, where: ToolContext[int] | None = None):
        return where

    def ordinary(context: str):
        return context

    assert call(untyped, {"ctx": "the model's"}, "ours") == "ours"
    assert function_to_schema(typed)["properties"] == {"amount": {}}
    assert call(typed, {"amount": 1}, "ours") == "ours"
    assert call(ordinary, {"context": "the model's"}, "ours") == "the model's"


def test_partials_and_callable_objects_are_functions_too():
    def scale(by: int, book: Book):
        return by * book.pages

    class Counter:
        async def __call__(self, book: Book):
            return book.pages

    given = {"book": {"title": "Emma", "pages": 3}}
    assert Function(partial(scale, 2)).name == "scale"
    assert (call(partial(scale, 2), given), call(Counter(), given)) == (6, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "feed needs the argument 'pet'"),
        ({"pte": 1}, "no parameter 'pte'; did you mean 'pet'"),
        ({"grams": "9"}, "feed: grams: Expected `int`, got `str`"),
        ({"pet": {"age": -1, "owner": {}}}, "age: .* equal to 0; owner.name: Field required$"),
    ],
)
def test_arguments_that_do_not_fit_are_named(arguments, message):
    def feed(pet: Pet, grams: int = 1):
        pytest.fail("it ran")

    with pytest.raises(InvalidValue, match=message):
        call(feed, arguments)


def test_a_union_that_cannot_be_told_apart_is_refused_at_once():
    def either(thing: Book | Tree): ...

    with pytest.raises(UserError, match="either: 'thing' cannot be read from JSON"):
        Function(either)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Book, '{"title": "```", "pages": 1}', Book("```", 1)),
        (Book, 'Here:\n```json\n{"title": "```", "pages": 1}\n```\nDone.', Book("```", 1)),
        (Place, '```\n{"city": "Oslo"}\n```', {"city": "Oslo"}),
        (Owner, '{"name": "Ada"}', Owner(name="Ada")),
        (Tree, '{"children": [{}]}', Tree([Tree()])),
        (list[Owner], '{"value": [{"name": "Ada"}]}', [Owner(name="Ada")]),
        (list[int], "[1]", [1]),
    ],
)
def test_a_shape_asks_for_an_object_and_gives_its_type(kind, text, value):
    shape = Shape(kind)
    assert shape.schema["type"] == "object"
    assert shape.parse(text) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Emma, I think", "must be one JSON value"),
        pytest.param("[" * 100_000, "must be one JSON value", id="deep"),
        ('{"title": "Emma"}', "missing required field `pages`"),
        ('{"title": "Emma", "pages": "many"}', r"Expected `int`, got `str` - at `\$.pages`"),
    ],
)
def test_a_shape_says_what_is_wrong_with_an_answer(text, message):
    with pytest.raises(InvalidValue, match=message):
        Shape(Book).parse(text)


def test_what_has_no_form_in_json_is_refused():
    with pytest.raises(UserError, match="cannot be an output type"):
        Shape(asyncio.Lock)
    with pytest.raises(InvalidValue, match="Lock has no such form"):
        to_value([asyncio.Lock()])


def test_only_a_declared_read_counts_as_one():
    assert declared() == {
        "effects": {"process"},
        "risk": "medium",
        "idempotency": "non_idempotent",
        "default": "allow",
    }
    assert declared(idempotent=True)["effects"] == {"process"}
    assert declared("read", needs_approval=True) == {
        "effects": {"read"},
        "risk": "low",
        "idempotency": "idempotent",
        "default": "ask",
    }


def test_the_words_of_a_declaration_are_those_of_the_language():
    assert {*declarations.EFFECTS} == set().union(*effects.EFFECTS.values())
    assert {*declarations.RISKS} == {*effects.RISKS.values()}
