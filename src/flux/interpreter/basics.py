"""Statements that run straight through: binds, `return`, checks and branches."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from flux.envelope.site import Site
from flux.exceptions import RunError
from flux.interpreter.code import Code, Returned, bound_to, plain, then
from flux.interpreter.compiler import Compiler
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.semantics import conform, equal, truthy
from flux.values import Json, excerpt, to_text


def bind(compiler: Compiler, node: tree.Bind) -> Code:
    return bound_to(node.name, typed(compiler.compile(node.value), node.type, node.name))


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
    def fail(message: Json, env: Env) -> NoReturn:
        if node.message:
            raise RunError(to_text(message))
        read = [
            f"{name} is {excerpt(env[name])}" for name in _symbols(node.condition) if name in env
        ]
        raise RunError("assertion failed" + (f": {', '.join(read)}" if read else ""))

    condition = compiler.compile(node.condition)
    message = compiler.compile(node.message or tree.Constant(None, at=node.at))
    return branch(condition, truthy, [(None, then(message, fail)), (None, plain(lambda env: True))])


def when(compiler: Compiler, node: tree.When) -> Code:
    condition = compiler.compile(node.condition)
    name = compiler.name("unless" if node.negated else "when", node)
    arms = [
        (f"{name}:else", compiler.block(node.otherwise or ())),
        (name, compiler.block(node.body)),
    ]
    return branch(condition, truthy, arms[::-1] if node.negated else arms)


def match(compiler: Compiler, node: tree.Match) -> Code:
    subject = compiler.compile(node.subject)
    return cases(compiler, compiler.name("match", node), subject, node)


def cases(compiler: Compiler, name: str, subject: Code, node: tree.Match | tree.Route) -> Code:
    values = [case.value for case in node.cases]
    arms = [(f"{name}:{index}", compiler.block(case.body)) for index, case in enumerate(node.cases)]
    arms.append((f"{name}:default", compiler.block(node.default or ())))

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
    if (value_of := subject.plain) and len(functions) == len(arms):
        return plain(lambda env: functions[select(value_of(env))](env))

    async def run(env: Env, site: Site) -> Json:
        name, code = arms[select(await subject.run(env, site))]
        return await code.run(env, site.at(name) if name else site)

    return Code(run)


def _symbols(node: tree.Node) -> list[str]:
    if isinstance(node, tree.Symbol):
        return [node.name]
    return list(dict.fromkeys(name for child in tree.children(node) for name in _symbols(child)))
