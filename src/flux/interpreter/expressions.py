"""Expressions that make steps. The steps are lifted out and run first; the rest is pure."""

from typing import cast

from msgspec.structs import replace

from flux.envelope.site import Site
from flux.interpreter.code import Code, plain
from flux.interpreter.compiler import Compiler, is_dispatch, makes_steps
from flux.lang import tree
from flux.lang.arguments import bind_arguments
from flux.lang.evaluate import Env, compile_expression
from flux.lang.semantics import check_size
from flux.values import Json, Object


def expression(compiler: Compiler, node: tree.Expression) -> Code:
    if not makes_steps(node):
        return plain(compile_expression(node))
    if isinstance(node, tree.Call) and is_dispatch(node):
        return _call(compiler, node)
    if _short_circuits(node):
        return _logical(compiler, cast(tree.Binary, node))
    lifted: dict[str, Code] = {}

    def lift(part: tree.Node) -> tree.Node:
        if not (is_dispatch(part) or _short_circuits(part)):
            return tree.map_children(part, lift)
        name = f"%{len(lifted)}"
        lifted[name] = compiler.compile(part)
        # A name that stands alone among arguments means a parameter, so this one must not.
        return tree.JsonNode("", tree.Symbol(name, at=part.at), at=part.at)

    rest = compile_expression(tree.map_children(node, lift))

    async def run(env: Env, site: Site) -> Json:
        return rest(env | {name: await code.run(env, site) for name, code in lifted.items()})

    return Code(run)


def arguments(compiler: Compiler, node: tree.Call) -> Code:
    """Code that gives the call's arguments by name."""
    signature = compiler.run.operations[node.name].signature
    bound = bind_arguments(node, signature, pure=False)
    codes = {name: compiler.compile(value) for name, value in bound.items()}

    async def run(env: Env, site: Site) -> Object:
        values = {
            name: code.plain(env) if code.plain else await code.run(env, site)
            for name, code in codes.items()
        }
        check_size(values)
        return values

    return Code(run)


def _call(compiler: Compiler, node: tree.Call) -> Code:
    operation, dispatch = compiler.run.operations[node.name], compiler.run.dispatcher.dispatch
    given = arguments(compiler, node).run
    name = compiler.name(node.name, node)

    async def run(env: Env, site: Site) -> Json:
        return await dispatch(site.at(name), operation, await given(env, site))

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

    async def run(env: Env, site: Site) -> Json:
        return settles if await left.run(env, site) == settles else await right.run(env, site)

    return Code(run)
