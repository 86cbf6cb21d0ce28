"""A flow as nested boxes, and the box that each step belongs to, by the interpreter's names."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from flux.interpreter.compiler import is_dispatch, makes_steps
from flux.lang import tree
from flux.lang.entries import flows_of
from flux.values import to_json

_Part: TypeAlias = tuple[str, str, tree.Block]
"""An arm: its label, what its steps have after the construct's name, and its body."""

RUNNABLE = ("flow", "agent_loop")
KINDS = (*RUNNABLE, "journey", "op")
_LAYOUTS = {
    "choice": (tree.When, tree.Match, tree.Route, tree.Fallback, tree.Try),
    "parallel": (tree.Parallel, tree.Race),
    "loop": (tree.Each, tree.Repeat, tree.Loop, tree.Retry),
}
_WORDS = {
    tree.Evaluate: "value",
    tree.WithTools: "with_tools",
    tree.Pack: "ctx",
    tree.Extend: "ctx",
}


class Box(Struct, frozen=True):
    id: str
    kind: str
    line: int
    path: str
    layout: str
    calls: list[tree.Call]
    arms: list[tuple[str, list["Box"]]]


class Graph:
    def __init__(self, flow: tree.Flow) -> None:
        self._count = 0
        self._owners: dict[str, str] = {}
        """The box of each step's path, which is without its iterations."""
        self.boxes = self._block(flow.body, "", "")

    def box_of(self, step: str) -> str | None:
        """The innermost that holds it. What an operation does inside belongs to its call."""
        found, inside = None, ""
        for part in step.split("/"):
            paths = (inside + part, inside + part.partition(":")[0])
            if (path := next((path for path in paths if path in self._owners), None)) is None:
                break
            found, inside = self._owners[path], f"{path}/"
        return found

    def _block(self, body: tree.Block, inside: str, around: str) -> list[Box]:
        siblings = Counter[str]()
        drawn = (node for node in body if not isinstance(node, tree.Goal))
        return [self._box(node, siblings, inside, around) for node in drawn]

    def _box(self, node: tree.Statement, siblings: Counter[str], inside: str, around: str) -> Box:
        self._count += 1
        id, kind, calls = f"n{self._count}", _kind(node), list(_calls(node))

        def own(word: str) -> str:
            siblings[word] += 1
            name = word if siblings[word] == 1 else f"{word}@{siblings[word]}"
            self._owners[inside + name] = id
            return name

        is_nested = isinstance(node, tree.Pipe | tree.Memo | tree.Loop)
        until = [*tree.walk(node.until)] if isinstance(node, tree.Repeat) and node.until else []
        names = [own(call.name) for call in calls if not is_nested and call not in until]
        if calls and isinstance(node, tree.Bind | tree.Evaluate):
            kind, name = "call", names[0]
        elif isinstance(node, tree.Each) and node.parallel and makes_steps(node):
            name = own("parallel-each")
        else:
            name = own(kind if makes_steps(node) else f"{kind}~")
        arms = []
        for label, suffix, body in _parts(node):
            self._owners[inside + name + suffix] = id
            arms.append((label, self._block(body, f"{inside}{name}{suffix}/", f"{around}{name}/")))
        layout = next((key for key, of in _LAYOUTS.items() if isinstance(node, of)), "sequence")
        return Box(id, kind, node.at.line, around + name, layout, calls, arms)


def likeliest(program: tree.Program) -> tree.Flow | None:
    """The one to show when none is named."""
    flows = flows_of(program, KINDS).values()
    return min(flows, key=lambda flow: (KINDS.index(flow.kind), flow.name != "main"), default=None)


def _kind(node: tree.Statement) -> str:
    if isinstance(node, tree.When) and node.negated:
        return "unless"
    return _WORDS.get(type(node), type(node).__name__.lower())


def _calls(node: tree.Statement) -> Iterator[tree.Call]:
    """Those of operations, in the statement itself and not in its arms."""
    nested = {id(statement) for _, _, body in _parts(node) for statement in body}
    pending: list[tree.Node] = [node]
    while pending:
        if isinstance(part := pending.pop(), tree.Call) and is_dispatch(part):
            yield part
        pending += reversed([child for child in tree.children(part) if id(child) not in nested])


def _parts(node: tree.Statement) -> list[_Part]:
    parts: list[tuple[str, str, tree.Block | None]] = [("", "", getattr(node, "body", None))]
    match node:
        case tree.When():
            parts.append(("else", ":else", node.otherwise))
        case tree.Try():
            parts.append(("catch", ":catch", node.handler))
        case tree.Scope():
            parts.append(("finally", ":finally", node.cleanup))
        case tree.Match() | tree.Route():
            cases = enumerate(node.cases)
            parts = [(f"case {to_json(case.value)}", f":{i}", case.body) for i, case in cases]
            parts.append(("default", ":default", node.default))
        case tree.Parallel() | tree.Race() | tree.Fallback():
            for index, arm in enumerate(node.arms):
                name = index if isinstance(node, tree.Fallback) else arm.name or index
                parts.append((f"branch {arm.name or index + 1}", f":{name}", arm.body))
        case tree.Saga():
            for index, step in enumerate(node.steps):
                parts += [("step", f":{index}", step.body), ("undo", f":{index}:undo", step.undo)]
    return [(label, suffix, body) for label, suffix, body in parts if body]
