"""Context packs: named values for a model, in written order, within a budget of characters."""

from collections.abc import Sequence

from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.interpreter.decisions import decide
from flux.lang import tree
from flux.lang.evaluate import Env, compile_expression
from flux.lang.limits import bounded
from flux.values import Json, Object, excerpt, to_text


def pack(compiler: Compiler, node: tree.Pack) -> Code:
    purpose = compiler.compile(node.purpose or tree.Constant(None, at=node.at))
    excluded = {symbol.name for symbol in node.exclude}

    async def empty(env: Env, site: CallSite) -> Object:
        about = {"name": node.name, "purpose": await purpose.run(env, site), "budget": node.budget}
        return about | {"members": {}, "dropped": []}

    members = [symbol for symbol in node.include if symbol.name not in excluded]
    return _filled(compiler, node, Code(empty), members)


def extend(compiler: Compiler, node: tree.Extend) -> Code:
    return _filled(
        compiler, node, compiler.compile(tree.Symbol(node.name, at=node.at)), node.members
    )


def _filled(
    compiler: Compiler, node: tree.Pack | tree.Extend, start: Code, symbols: Sequence[tree.Symbol]
) -> Code:
    name = compiler.name("ctx", node)
    readers = {symbol.name: compile_expression(symbol) for symbol in symbols}

    async def run(env: Env, site: CallSite) -> Json:
        match old := await start.run(env, site):
            case {"budget": None | int(), "members": dict(), "dropped": list()}:
                new = _adding(old, {symbol: read(env) for symbol, read in readers.items()})
            case _:
                raise InvalidValue(f"+= adds to a ctx, and {node.name} is {excerpt(old)}")
        if dropped := [symbol for symbol in readers if symbol in new["dropped"]]:
            decide(compiler.run.journal, site.at(name), lambda: {"dropped": dropped})
        return bounded(new)

    return bound_to(node.name, Code(run))


def _adding(pack: Object, values: Object) -> Object:
    members = {name: value for name, value in pack["members"].items() if name not in values}
    dropped = [name for name in pack["dropped"] if name not in values]
    size = sum(len(to_text(value)) for value in members.values())
    for name, value in values.items():
        length = len(to_text(value))
        if pack["budget"] is not None and size + length > pack["budget"]:
            dropped.append(name)
        else:
            members[name], size = value, size + length
    return pack | {"members": members, "dropped": dropped}
