"""A wrong type found while a flow runs is told in the language's words, not JSON Schema's."""

import pytest

from flux.envelope.validation import check_arguments
from flux.exceptions import InvalidValue, UserError
from flux.host.answers import Value


def test_a_wrong_argument_is_named_with_its_value() -> None:
    schema = {"properties": {"content": {"type": "string"}}}
    with pytest.raises(InvalidValue) as caught:
        check_arguments("write", schema, {"content": 1})
    assert str(caught.value) == "write: content must be String, but it is the Number 1"


def test_a_wrong_answer_is_named_with_its_value() -> None:
    with pytest.raises(UserError) as caught:
        Value("many").meeting({"type": "number"})
    assert str(caught.value) == 'the answer must be Number, but it is the String "many"'
