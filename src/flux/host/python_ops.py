"""A Python function as an operation. Its signature is the schema, and policy's defaults apply."""

import re
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from flux.envelope.operation import Call, Operation
from flux.exceptions import FluxError, RunError, UserError
from flux.host.catalogue import built_in_names
from flux.schemas import Function, declared, to_value
from flux.values import Json

CAPABILITY = "app"
"""That under which a model is offered an exposed function."""

_NAME = re.compile(r"[A-Za-z_]\w*([.-]\w+)*", re.ASCII)


def operation_of(
    func: Callable[..., Any], *, name: str | None = None, expose: bool = False, **declarations: Any
) -> Operation:
    if not callable(func):
        raise UserError(f"an operation is a function, not {func!r}; give its name as name=")
    function = Function(func)
    name = function.name if name is None else name
    if not _NAME.fullmatch(name):
        raise UserError(f"a flow cannot call '{name}'; give a name such as 'orders.find', as name=")
    if name.lower() in built_in_names():  # Rules ignore letter case.
        raise UserError(f"'{name}' is built in; give the operation another name, as name=")
    if function.takes_context:
        raise UserError(f"{name} takes a context, which only an agent's tool is given")

    async def perform(call: Call) -> Json:
        try:
            return to_value(await function.call(deepcopy(call.arguments)))
        except RunError:
            raise
        except FluxError as error:  # It would pass for a fault of the host's, and go unrecorded.
            raise RunError(f"{name} raised {type(error).__name__}: {error}") from error

    claims = declared(**declarations)
    if not declarations.get("needs_approval"):
        del claims["default"]
    return Operation(
        name=name,
        description=function.description,
        schema=function.schema,
        perform=perform,
        group=CAPABILITY if expose else None,
        **claims,
    )
