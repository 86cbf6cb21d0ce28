"""`seq`, `with_tools`, `budget` and `throttle`: blocks whose limits the dispatcher enforces."""

from collections.abc import Callable

from flux.envelope.site import CallSite, Meter
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.values import Json, count, to_text


def seq(compiler: Compiler, node: tree.Seq) -> Code:
    return _within(compiler, "seq", node, lambda site: site)


def with_tools(compiler: Compiler, node: tree.WithTools) -> Code:
    return _within(compiler, "with_tools", node, lambda site: site.narrowed(node.tools))


def budget(compiler: Compiler, node: tree.Budget) -> Code:
    refusal = f"the budget of {count(node.calls, 'call')} is spent"
    return _within(
        compiler, "budget", node, lambda site: site.metered(Meter(site.step, node.calls, refusal))
    )


def throttle(compiler: Compiler, node: tree.Throttle) -> Code:
    label = compiler.compile(node.name)
    name, body = compiler.name("throttle", node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        text = compiler.run.secrets.redact(to_text(await label.run(env, site)))
        refusal = f"throttle '{text}' allows {count(node.most, 'call')} in {node.window}ms"
        meter = Meter(f"throttle {text}", node.most, refusal, node.window)
        return await body.run(env, site.at(name).metered(meter))

    return Code(run)


def _within(
    compiler: Compiler,
    word: str,
    node: tree.Seq | tree.WithTools | tree.Budget,
    narrow: Callable[[CallSite], CallSite],
) -> Code:
    name, body = compiler.name(word, node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        return await body.run(env, narrow(site.at(name)))

    return bound_to(node.into, body if body.plain else Code(run))
