"""`await` and `confirm`: the statements that wait for a person."""

from flux.envelope.approval import refusal_of
from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.site import CallSite
from flux.exceptions import Denied, Divergence
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.journal.journal import Parked
from flux.journal.records import CONFIRM, Action, Answered, Asked, Question
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.semantics import schema_of, truthy
from flux.values import Json, digest, excerpt, to_text


def await_(compiler: Compiler, node: tree.Await) -> Code:
    journal, redact = compiler.run.journal, compiler.run.secrets.redact
    condition = node.condition and compiler.compile(node.condition)
    source = compiler.compile(node.source)
    name = compiler.name("await", node)
    schema = schema_of(node.type) if node.type else {}

    async def run(env: Env, site: CallSite) -> Json:
        if condition and not truthy(await condition.run(env, site)):
            return env.get(node.name) if node.name else None
        text, here = await source.run(env, site), site.at(name)
        step = here.step
        question, asked = Question(redact(text), schema), journal.find(Asked, step)
        if asked and asked.request != Question(text, schema):
            journal.expect(step, asked.request, question)
        if answer := journal.find(Answered, step):
            return answer.value
        stop_if_cancelled(journal, here)
        if asked is None:
            journal.append(Asked(step, question))
        raise Parked

    return bound_to(node.name, Code(run))


def confirm(compiler: Compiler, node: tree.Confirm) -> Code:
    message, services = compiler.compile(node.message), compiler.run
    name, body = compiler.name("confirm", node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        text, here = services.secrets.redact(to_text(await message.run(env, site))), site.at(name)
        action = Action(
            CONFIRM, {"message": text}, risk=node.risk or "medium", rule="the flow asks"
        )
        renew = services.journal.is_latest(here.step)
        receipt = await services.approvals.obtain(here, (action,), renew=renew)
        if receipt.batch != digest([action]):
            raise Divergence.at(here.step, "the answer to another question", excerpt(text, 2000))
        if not receipt.approved:
            raise Denied(f"{excerpt(text)} was refused: {refusal_of(receipt)}")
        return await body.run(env, here) if node.body else True

    return Code(run)
