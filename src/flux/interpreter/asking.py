"""Statements that wait for a person."""

from flux.envelope.site import Site
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.journal.journal import Parked
from flux.journal.records import Answered, Asked, Question
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.semantics import schema_of, truthy
from flux.values import Json


def await_(compiler: Compiler, node: tree.Await) -> Code:
    journal, redact = compiler.run.journal, compiler.run.secrets.redact
    condition = node.condition and compiler.compile(node.condition)
    source = compiler.compile(node.source)
    name = compiler.name("await", node)
    schema = schema_of(node.type) if node.type else {}

    async def run(env: Env, site: Site) -> Json:
        if condition and not truthy(await condition.run(env, site)):
            return env.get(node.name) if node.name else None
        step = site.at(name).step
        text = await source.run(env, site)
        question, asked = Question(redact(text), schema), journal.find(Asked, step)
        if asked is None:
            journal.append(Asked(step, question))
        elif asked.request != Question(text, schema):
            journal.expect(step, asked.request, question)
        if answer := journal.find(Answered, step):
            return answer.value
        raise Parked

    return bound_to(node.name, Code(run))
