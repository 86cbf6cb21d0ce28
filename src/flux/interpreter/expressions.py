"""Expressions that make steps. The steps are lifted out and run first; the rest is pure."""

from collections.abc import Mapping
from typing import cast

from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.envelope.site import CallSite
from flux.interpreter import old_runs
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler, is_dispatch, makes_steps
from flux.interpreter.pure import pure
from flux.lang import tree
from flux.lang.arguments import bind_arguments, pipe_slot
from flux.lang.evaluate import Env
from flux.lang.functions import FUNCTIONS
from flux.lang.semantics import check_size
from flux.values import Json, Object

_PIPED = "%piped"


def expression(compiler: Compiler, node: tree.Expression) -> Code:
    if not makes_steps(node):
        return _pure(compiler, node)
    if isinstance(node, tree.Call) and is_dispatch(node):
        return _call(compiler, node)
    if _short_circuits(node):
        return _logical(compiler, cast(tree.Binary, node))
    lifted: dict[str, Code] = {}

    def lift(part: tree.Node) -> tree.Node:
        if not (is_dispatch(part) or _short_circuits(part) or isinstance(part, tree.Peek)):
            return tree.map_children(part, lift)
        name = f"%{len(lifted)}"
        lifted[name] = compiler.compile(part)
        return tree.Symbol(name, at=part.at)

    rest = _pure(compiler, tree.map_children(node, lift))

    async def run(env: Env, site: CallSite) -> Json:
        results = {name: await code.run(env, site) for name, code in lifted.items()}
        return await rest.run(env | results, site)

    return Code(run)


def _pure(compiler: Compiler, node: tree.Expression) -> Code:
    journal = compiler.run.journal
    if old_runs.is_old(journal.opened):
        return old_runs.expression(journal, node)
    return pure(journal, node)


def arguments(compiler: Compiler, node: tree.Call) -> Code:
    """Code that gives the call's arguments by name."""
    signature = compiler.operations[node.name].signature
    bound = bind_arguments(node, signature, pure=False)
    codes = {name: compiler.compile(value) for name, value in bound.items()}

    async def run(env: Env, site: CallSite) -> Object:
        values = {}
        for name, code in codes.items():
            values[name] = await code.run(env, site)
        check_size(values)
        return values

    return Code(run)


def operation_of(compiler: Compiler, node: tree.Call) -> Operation:
    operation = compiler.operations[node.name]
    return replace(operation, effects=operation.effects | compiler.effects)


def pipe(compiler: Compiler, node: tree.Pipe) -> Code:
    first, *rest = node.calls
    calls = (first, *(_piped(compiler, call) for call in rest))
    name = compiler.name("pipe", node)
    body = compiler.block(tuple(tree.Bind(_PIPED, call, at=call.at) for call in calls))

    async def run(env: Env, site: CallSite) -> Json:
        return await body.run(dict(env), site.at(name))

    return bound_to(node.into, Code(run))


def _piped(compiler: Compiler, call: tree.Call) -> tree.Call:
    """The call with every argument named, and the last result as one more."""
    is_pure = not is_dispatch(call)
    signature = (FUNCTIONS if is_pure else compiler.operations)[call.name].signature
    bound = bind_arguments(call, signature, pure=is_pure)
    bound[str(pipe_slot(call, signature))] = tree.Symbol(_PIPED, at=call.at)
    return with_arguments(call, bound)


def with_arguments(call: tree.Call, bound: Mapping[str, tree.Expression]) -> tree.Call:
    named = (tree.Argument(name, value, at=value.at) for name, value in bound.items())
    return replace(call, arguments=tuple(named))


def _call(compiler: Compiler, node: tree.Call) -> Code:
    operation, dispatch = operation_of(compiler, node), compiler.run.dispatcher.dispatch
    given = arguments(compiler, node).run
    name = compiler.name(node.name, node)

    async def run(env: Env, site: CallSite) -> Json:
        values = await given(env, site)
        return await dispatch(site.at(name), operation, values)

    return Code(run)


def _short_circuits(node: tree.Node) -> bool:
    return (
        isinstance(node, tree.Binary) and node.operator in ("&&", "||") and makes_steps(node.right)
    )


def _logical(compiler: Compiler, node: tree.Binary) -> Code:
    """Each side is compiled as an operand, beside a constant that leaves the decision to it."""
    settles = node.operator == "||"
    neutral = tree.Constant(not settles, at=node.at)
    left, right = (
        compiler.compile(replace(node, left=side, right=neutral))
        for side in (node.left, node.right)
    )

    async def run(env: Env, site: CallSite) -> Json:
        return settles if await left.run(env, site) == settles else await right.run(env, site)

    return Code(run)
