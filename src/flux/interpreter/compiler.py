"""Compiles blocks, and names their steps.

A step is named by its operation or construct, with `@2`, `@3` for later siblings of that name, and
`:` before an iteration or an arm. Names are fixed here, before anything runs, so neither timing nor
an edit to a line that makes no step can change one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code
from flux.lang import tree
from flux.lang.effects import Effect, effects_of
from flux.lang.effort import TooSlow
from flux.lang.evaluate import Env
from flux.lang.functions import FUNCTIONS
from flux.values import Json

Translator: TypeAlias = Callable[["Compiler", Any], Code]

_RECORDED = (
    *(tree.Await, tree.Checkpoint, tree.Confirm, tree.Debounce, tree.Loop, tree.Memo, tree.Once),
    *(tree.Pack, tree.Extend, tree.Peek, tree.Race, tree.Retry, tree.Scope, tree.Timeout),
)


class Compiler(Struct, frozen=True):
    """Compiles the statements of one block, and counts siblings to name their steps."""

    run: RunServices
    file: str
    operations: Mapping[str, Operation]
    translators: Mapping[type, Translator]
    effects: frozenset[Effect] = frozenset()
    """The effects that an `@effect` line adds to the calls that this compiles."""
    siblings: Counter[str] = field(default_factory=Counter)

    def name(self, word: str, node: tree.Node) -> str:
        if not makes_steps(node):
            word += "~"  # Counted apart, so that adding one renames no step.
        self.siblings[word] += 1
        count = self.siblings[word]
        return word if count == 1 else f"{word}@{count}"

    def inner(self) -> "Compiler":
        return Compiler(self.run, self.file, self.operations, self.translators)

    def declaring(self, tags: Iterable[str]) -> "Compiler":
        """The compiler for a statement with these `@effect` tags, among the same siblings."""
        return replace(self, effects=effects_of(tags))

    def compile(self, node: tree.Node) -> Code:
        """A statement or an expression among this block's siblings."""
        return self.translators[type(node)](self, node)

    def block(self, body: tree.Block) -> Code:
        """A nested block, whose result is that of its last statement."""
        return sequence(self.lines(body))

    def arm(self, body: tree.Block) -> Code:
        """A block that may never be entered. If it makes calls, it is compiled when it first is."""
        if not any(is_dispatch(part) for node in body for part in tree.walk(node)):
            return self.block(body)
        compiled = cache(lambda: self.block(body))
        return Code(lambda env, site: compiled().run(env, site))

    def lines(self, body: tree.Block) -> list[tuple[Code, str]]:
        inner = self.inner()
        return [(inner.compile(node), self.where(node)) for node in body]

    def where(self, node: tree.Node) -> str:
        return f"{self.file}:{node.at.line}:{node.at.column}"


def sequence(lines: list[tuple[Code, str]]) -> Code:
    """Code that runs statements in order, and gives an error the failing one's location."""
    functions = [(code.plain, where) for code, where in lines if code.plain]

    def run_one(env: Env) -> Json:
        try:
            return only(env)
        except RunError as error:
            error.where = error.where or location
            raise
        except TooSlow as slow:
            slow.rest = slow.rest or tuple(lines)
            raise

    def run_plain(env: Env) -> Json:
        result = None
        try:
            for function, where in functions:  # noqa: B007
                result = function(env)
        except RunError as error:
            error.where = error.where or where
            raise
        except TooSlow as slow:
            # If it came out of a block in this line, the rest of that block stands for the line.
            slow.rest += tuple(lines[functions.index((function, where)) + bool(slow.rest) :])
            raise
        return result

    async def run(env: Env, site: CallSite) -> Json:
        result = None
        try:
            for code, where in lines:  # noqa: B007
                if not code.plain or site.cancellation:
                    result = await code.run(env, site)
                    continue
                try:
                    result = code.plain(env)
                except TooSlow as slow:
                    result = await remainder(code, slow).run(env, site)
        except RunError as error:
            error.where = error.where or where
            raise
        return result

    if len(functions) == len(lines) == 1:
        ((only, location),) = functions
        return Code(run, run_one)
    return Code(run, run_plain if len(functions) == len(lines) else None)


def remainder(code: Code, slow: TooSlow) -> Code:
    """What is left to run of code whose plain form gave up."""
    return sequence(list(slow.rest)) if slow.rest else code


def is_dispatch(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.name not in FUNCTIONS


def makes_steps(node: tree.Node) -> bool:
    """Whether anything at or under this node is journaled."""
    return any(is_dispatch(part) or isinstance(part, _RECORDED) for part in tree.walk(node))
