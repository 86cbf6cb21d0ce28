"""Statements that run straight through: binds, `return`, checks and branches."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code, Returned, bound_to, plain, then
from flux.interpreter.compiler import Compiler
from flux.interpreter.expressions import with_arguments
from flux.lang import tree
from flux.lang.arguments import bind_arguments
from flux.lang.evaluate import Env
from flux.lang.semantics import conform, equal, truthy
from flux.values import Json, excerpt, to_text


def bind(compiler: Compiler, node: tree.Bind) -> Code:
    value = compiler.declaring(node.effects).compile(node.value)
    return bound_to(node.name, typed(value, node.type, node.name))


def typed(code: Code, type: tree.Type | None, what: str) -> Code:
    if type is None:
        return code

    def check(value: Json, env: Env) -> Json:
        conform(value, type, what)
        return value

    return then(code, check)


def evaluate(compiler: Compiler, node: tree.Evaluate) -> Code:
    return compiler.compile(node.value)


def goal(compiler: Compiler, node: tree.Goal) -> Code:
    return plain(lambda env: None)


def return_(compiler: Compiler, node: tree.Return) -> Code:
    def leave(value: Json, env: Env) -> NoReturn:
        raise Returned(value)

    return then(compiler.compile(node.value), leave)


def assert_(compiler: Compiler, node: tree.Assert) -> Code:
    names = {part.name: None for part in tree.walk(node.condition) if isinstance(part, tree.Symbol)}

    def fail(message: Json, env: Env) -> NoReturn:
        if node.message:
            raise RunError(to_text(message))
        read = [f"{name} is {excerpt(env[name])}" for name in names if name in env]
        raise RunError("assertion failed" + (f": {', '.join(read)}" if read else ""))

    condition = compiler.compile(node.condition)
    message = compiler.compile(node.message or tree.Constant(None, at=node.at))
    return branch(condition, truthy, [(None, then(message, fail)), (None, plain(lambda env: True))])


def verify(compiler: Compiler, node: tree.Verify) -> Code:
    def check(values: Json, env: Env) -> bool:
        subject, expected, *message = map(to_text, values)
        if expected not in subject:
            usual = f"{excerpt(subject, 200)} does not contain {excerpt(expected)}"
            raise RunError(message[0] if message else f"verify failed: {usual}")
        return True

    parts = (node.subject, node.expected, *filter(None, [node.message]))
    return then(compiler.compile(tree.ListOf(parts, at=node.at)), check)


def when(compiler: Compiler, node: tree.When) -> Code:
    condition = compiler.compile(node.condition)
    name = compiler.name("unless" if node.negated else "when", node)
    arms = [
        (f"{name}:else", compiler.block(node.otherwise or ())),
        (name, compiler.block(node.body)),
    ]
    if node.negated:
        arms.reverse()
    test, no, yes = condition.plain, arms[0][1].plain, arms[1][1].plain
    code = branch(condition, truthy, arms)
    if test and no and yes:  # The common case in a loop, spared a call for each part.
        return Code(
            code.run, lambda env: yes(env) if (v := test(env)) is True or truthy(v) else no(env)
        )
    return code


def match(compiler: Compiler, node: tree.Match) -> Code:
    subject = compiler.compile(node.subject)
    return _cases(compiler, compiler.name("match", node), subject, node)


def route(compiler: Compiler, node: tree.Route) -> Code:
    """When the subject is a question to the model, the model is told the labels."""
    subject = node.subject
    if isinstance(subject, tree.Call) and subject.name == "ai.reason":
        labels = tree.Constant([to_text(case.value) for case in node.cases], at=node.at)
        signature = compiler.operations[subject.name].signature
        given = {"labels": labels} | bind_arguments(subject, signature, pure=False)
        subject = with_arguments(subject, given)
    answer = then(compiler.compile(subject), lambda value, env: to_text(value).strip())
    return _cases(compiler, compiler.name("route", node), answer, node)


def _cases(compiler: Compiler, name: str, subject: Code, node: tree.Match | tree.Route) -> Code:
    values = [to_text(c.value) if isinstance(node, tree.Route) else c.value for c in node.cases]
    arms = [(f"{name}:{index}", compiler.arm(case.body)) for index, case in enumerate(node.cases)]
    arms.append((f"{name}:default", compiler.arm(node.default or ())))

    def select(value: Json) -> int:
        for index, candidate in enumerate(values):
            if equal(value, candidate):
                return index
        if node.default is None:
            raise RunError(
                f"no case matches {excerpt(value)}, and there is no default;"
                f" the cases are {excerpt(values, 200)}"
            )
        return len(values)

    return branch(subject, select, arms)


def branch(
    subject: Code, select: Callable[[Json], int], arms: Sequence[tuple[str | None, Code]]
) -> Code:
    """Code that runs the arm that `select` picks, under that arm's name if it has one."""
    functions = [code.plain for _, code in arms if code.plain]
    value_of = subject.plain if len(functions) == len(arms) else None

    async def run(env: Env, site: CallSite) -> Json:
        name, code = arms[select(await subject.run(env, site))]
        return await code.run(env, site.at(name) if name and not value_of else site)

    return Code(run, value_of and (lambda env: functions[select(value_of(env))](env)))
