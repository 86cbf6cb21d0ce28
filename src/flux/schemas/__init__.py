"""Conversions between typed Python and JSON, and the JSON Schemas that describe them."""

from flux.schemas.conversion import to_value
from flux.schemas.declarations import declared
from flux.schemas.functions import Function, function_to_schema
from flux.schemas.shapes import Shape

__all__ = ["Function", "Shape", "declared", "function_to_schema", "to_value"]
