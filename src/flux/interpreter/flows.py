"""Runs the flows of a checked program."""

import asyncio
from collections import ChainMap
from collections.abc import Mapping
from typing import cast, get_args

from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue, RunError
from flux.interpreter import (
    await_confirm,
    checkpoints,
    concurrency,
    errors,
    expressions,
    loops,
    old_runs,
    once_memo,
    packs,
    scopes,
    statements,
)
from flux.interpreter.code import Code, Returned
from flux.interpreter.compiler import Compiler, Translator
from flux.interpreter.composites import add_composites
from flux.lang import tree
from flux.lang.entries import flows_of
from flux.lang.evaluate import Env
from flux.lang.semantics import check_size, conform
from flux.values import Json, Object, suggestion

_TRANSLATORS: dict[type, Translator] = {
    **dict.fromkeys(get_args(tree.Expression), expressions.expression),
    **dict.fromkeys((tree.Seq, tree.WithTools, tree.Budget), scopes.block),
    tree.Assert: statements.assert_,
    tree.Await: await_confirm.await_,
    tree.Bind: statements.bind,
    tree.Checkpoint: checkpoints.checkpoint,
    tree.Confirm: await_confirm.confirm,
    tree.Debounce: once_memo.debounce,
    tree.Each: loops.each,
    tree.Evaluate: statements.evaluate,
    tree.Extend: packs.extend,
    tree.Fallback: errors.fallback,
    tree.FormulaAccess: expressions.expression,
    tree.Goal: statements.goal,
    tree.Loop: loops.loop,
    tree.Match: statements.match,
    tree.Memo: once_memo.memo,
    tree.Once: once_memo.once,
    tree.Pack: packs.pack,
    tree.Parallel: concurrency.parallel,
    tree.Peek: once_memo.peek,
    tree.Pipe: expressions.pipe,
    tree.Race: concurrency.race_,
    tree.Repeat: loops.in_turn,
    tree.Retry: errors.retry,
    tree.Return: statements.return_,
    tree.Route: statements.route,
    tree.Saga: errors.saga,
    tree.Scope: errors.scope,
    tree.Throttle: scopes.throttle,
    tree.Timeout: concurrency.timeout,
    tree.Try: errors.try_,
    tree.Verify: statements.verify,
    tree.When: statements.when,
}


class Interpreter:
    """Runs one program in one run. It can call the operations that it is given, and its own.

    Its code keeps the operations that it was checked against. Calls named at run time, such as a
    model's, also find operations that have been registered since.
    """

    def __init__(
        self, run: RunServices, program: tree.Program, given: Mapping[str, Operation]
    ) -> None:
        checked, self._program = dict(given), program
        add_composites(program, checked, self._run_composite)
        own = {name: checked[name] for name in flows_of(program, ("op",))}
        self._operations = ChainMap(own, cast(dict[str, Operation], given)) if own else given
        self._compiler = Compiler(run, program.file, checked, _TRANSLATORS)
        self._composites: dict[str, Code] = {}

    async def run(self, flow: tree.Flow, env: Env, site: CallSite) -> Json:
        """Run it on `env`, which holds its checked inputs, and then whatever it binds."""
        if old_runs.is_old(self._compiler.run.journal.opened):
            site = old_runs.traced(site)
        compile = Compiler.block if site.step else checkpoints.from_checkpoint
        return await self._run(flow, compile(self._compiler, flow.body), env, site)

    async def _run_composite(self, flow: tree.Flow, call: Call) -> Json:
        if flow.name not in self._composites:
            self._composites[flow.name] = self._compiler.block(flow.body)
        return await self._run(flow, self._composites[flow.name], dict(call.arguments), call.site)

    async def _run(self, flow: tree.Flow, body: Code, env: Env, site: CallSite) -> Json:
        for parameter in flow.parameters:
            env.setdefault(parameter.name, None)
        try:
            running = body.run(
                env, replace(site.with_operations(self._operations), program=self._program)
            )
            # In a task of its own, a flow that another calls starts on an empty Python stack.
            result = await (asyncio.create_task(running) if site.step else running)
        except Returned as returned:
            result = returned.value
        try:
            check_size(result)
            if flow.returns:
                conform(result, flow.returns, f"the result of {flow.name}")
        except RunError as error:
            error.where = self._compiler.where(flow)
            raise
        return result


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
