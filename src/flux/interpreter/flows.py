"""Runs one flow of a checked program."""

from typing import get_args

from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.exceptions import InvalidValue, RunError
from flux.interpreter import asking, basics, expressions, loops
from flux.interpreter.code import Returned
from flux.interpreter.compiler import Compiler, Translator
from flux.lang import tree
from flux.lang.semantics import check_size, conform
from flux.values import Json, Object, suggestion

_TRANSLATORS: dict[type, Translator] = {
    **dict.fromkeys(get_args(tree.Expression), expressions.expression),
    tree.Assert: basics.assert_,
    tree.Await: asking.await_,
    tree.Bind: basics.bind,
    tree.Each: loops.each,
    tree.Evaluate: basics.evaluate,
    tree.Goal: basics.goal,
    tree.Match: basics.match,
    tree.Repeat: loops.repeat,
    tree.Return: basics.return_,
    tree.When: basics.when,
}


def check_inputs(flow: tree.Flow, inputs: Object, *, open: bool = False) -> None:
    """Raises `InvalidValue` unless the inputs are what the flow declares.

    An `open` flow, such as a turn's, is also given inputs that it does not declare.
    """
    check_size(inputs)
    declared = [parameter.name for parameter in flow.parameters]
    for name in inputs:
        if name not in declared and not open:
            hint = suggestion(name, declared) or f"; it takes {', '.join(declared) or 'none'}"
            raise InvalidValue(f"{flow.name} has no input '{name}'{hint}")
    for parameter in flow.parameters:
        if parameter.optional and inputs.get(parameter.name) is None:
            continue
        if parameter.name not in inputs:
            raise InvalidValue(f"{flow.name} needs the input '{parameter.name}'")
        conform(inputs[parameter.name], parameter.type, f"the input '{parameter.name}'")


async def run_flow(run: Run, file: str, flow: tree.Flow, inputs: Object, site: Site) -> Json:
    """Run it on inputs that have been checked."""
    compiler = Compiler(run, file, _TRANSLATORS)
    body = compiler.block(flow.body)
    try:
        result = await body.run(dict.fromkeys(p.name for p in flow.parameters) | inputs, site)
    except Returned as returned:
        result = returned.value
    try:
        check_size(result)
        if flow.returns:
            conform(result, flow.returns, f"the result of {flow.name}")
    except RunError as error:
        error.where = compiler.where(flow)
        raise
    return result
