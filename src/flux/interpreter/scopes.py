"""`seq`, `with_tools`, `budget` and `throttle`: blocks whose limits the dispatcher enforces."""

from flux.envelope.site import CallSite, Meter
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.values import Json, count, to_text

_WORDS = {tree.Seq: "seq", tree.WithTools: "with_tools", tree.Budget: "budget"}


def block(compiler: Compiler, node: tree.Seq | tree.WithTools | tree.Budget) -> Code:
    name, body = compiler.name(_WORDS[type(node)], node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        here = site.at(name)
        if isinstance(node, tree.WithTools):
            here = here.narrowed(node.tools)
        elif isinstance(node, tree.Budget):
            refusal = f"the budget of {count(node.calls, 'call')} is spent"
            here = here.metered(Meter(here.step, node.calls, refusal))
        return await body.run(env, here)

    # What is left of a plain block that gave up would not bind the result.
    return body if body.plain and node.into is None else bound_to(node.into, Code(run))


def throttle(compiler: Compiler, node: tree.Throttle) -> Code:
    label = compiler.compile(node.name)
    name, body = compiler.name("throttle", node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        text = compiler.run.secrets.redact(to_text(await label.run(env, site)))
        refusal = f"throttle '{text}' allows {count(node.most, 'call')} in {node.window}ms"
        meter = Meter(f"throttle {text}", node.most, refusal, node.window)
        return await body.run(env, site.at(name).metered(meter))

    return Code(run)
