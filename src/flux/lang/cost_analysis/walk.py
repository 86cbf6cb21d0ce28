"""Follows a checked flow into everything that it can call, counting as the interpreter does.

Whatever cannot be followed is an opening, with an unknown cost. It is never left out.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import FluxError
from flux.lang import tree
from flux.lang.arguments import bind_arguments, pipe_slot, signature_of
from flux.lang.cost_analysis.bounds import (
    ZERO,
    Bound,
    Cost,
    Unknown,
    all_of,
    exactly,
    named,
    one_of,
)
from flux.lang.cost_analysis.findings import Footprint, Line, Opening, Use, Wait
from flux.lang.cost_analysis.sizes import COMPUTED, Sizes, literal, members
from flux.lang.effects import EFFECTS, composite_risk, effects_of
from flux.lang.entries import settings_of
from flux.lang.functions import FUNCTIONS
from flux.lang.signature import Signature

Loader: TypeAlias = Callable[[str, str], tuple[tree.Program, tree.Flow]]
"""Given `"name"` or `"path"` and its value, the checked flow that `flow_run` would load."""

Groups: TypeAlias = Mapping[str, Iterable[str]]
"""The operations of each capability that `ai_segment` may name."""

Arguments: TypeAlias = Mapping[str, tree.Expression | None]
"""None stands for a value that has no expression, such as one that is piped in."""

_DEEPEST = 50
_MOST_FOLLOWED = 5_000
_ONE_DISPATCH = Cost(exactly(1))


def footprint(
    program: tree.Program,
    flow: tree.Flow,
    operations: Mapping[str, Signature],
    load: Loader,
    groups: Groups,
) -> Footprint:
    walk = _Walk(program, operations, load, groups)
    cost = walk.block(flow.body, _Frame(program, Sizes(flow, None), ((program.file, flow.name),)))
    return Footprint(
        tuple(walk.uses),
        cost.effects,
        tuple(dict.fromkeys(walk.waits)),
        tuple(dict.fromkeys(walk.openings)),
        cost.dispatches,
        cost.model_calls,
    )


class _Frame(Struct, frozen=True):
    """The state of the walk inside one flow."""

    program: tree.Program
    sizes: Sizes
    callers: tuple[tuple[str, str], ...]
    """The file and name of each flow entered so far."""
    scope: frozenset[str] | None = None
    tags: frozenset[str] = frozenset()
    """The effects declared on the current bind."""

    def narrowed(self, tools: Iterable[str]) -> "_Frame":
        scope = frozenset(tools)
        return replace(self, scope=scope if self.scope is None else scope & self.scope)


class _Walk(Struct):
    root: tree.Program
    operations: Mapping[str, Signature]
    load: Loader
    groups: Groups
    uses: list[Use] = []
    waits: list[Wait] = []
    openings: list[Opening] = []
    _followed: dict[Hashable, Cost] = {}
    _declared: dict[str, dict[tuple[str, str], tree.Flow]] = {}
    _depth: int = 0

    def block(self, nodes: Iterable[tree.Node], frame: _Frame) -> Cost:
        self._depth += 1
        costs = [self._node(node, frame) for node in nodes]
        self._depth -= 1
        return all_of(costs)

    def _node(self, node: tree.Node, frame: _Frame) -> Cost:
        match node:
            case tree.Call():
                return self._call(node, frame)
            case tree.Pipe():
                calls = enumerate(node.calls)
                return all_of(self._call(call, frame, piped=index > 0) for index, call in calls)
            case tree.Bind() | tree.Memo() if node.effects:
                tags = effects_of(node.effects)
                cost = self.block(tree.children(node), replace(frame, tags=tags))
                return replace(cost, effects=cost.effects | tags)
            case tree.When():
                return self._branch(node.condition, [node.body, node.otherwise], frame)
            case tree.Match() | tree.Route():
                arms = [*(case.body for case in node.cases), node.default]
                return self._branch(node.subject, arms, frame)
            case tree.Each() | tree.Repeat() | tree.Loop() | tree.Retry():
                return self._loop(node, frame)
            case tree.Budget():
                return self.block(node.body, frame).within(node.calls)
            case tree.WithTools():
                return self.block(node.body, frame.narrowed(node.tools))
            case tree.Await():
                self._wait("await", node.source, self._line(node, frame))
            case tree.Confirm():
                self._wait("confirm", node.message, self._line(node, frame))
        return self.block(tree.children(node), frame)

    def _branch(self, subject: tree.Node, arms: list[tree.Block | None], frame: _Frame) -> Cost:
        first = self.block([subject], frame)
        return all_of([first, one_of([self.block(arm or (), frame) for arm in arms])])

    def _loop(self, node: tree.Each | tree.Repeat | tree.Loop | tree.Retry, frame: _Frame) -> Cost:
        line = self._line(node, frame)
        header: list[tree.Expression | None] = []
        rounds: Bound
        match node:
            case tree.Each():
                header = [node.items, node.parallel]
                longest = named(f"longest({line})", f"the longest that the list at {line} gets")
                rounds = frame.sizes.of(node.items).length or longest
            case tree.Repeat():
                header, rounds = [node.count], _count(node.count, line, frame)
            case tree.Retry():
                rounds = exactly(max(1, node.attempts))
            case tree.Loop() if node.every > 0:
                rounds = exactly(max(1, -(-node.duration // node.every)))
            case _:
                rounds = Unknown(f"loop at {line} does not wait between rounds")
        first = self.block(filter(None, header), frame)
        each_round = self.block(filter(None, [*node.body, getattr(node, "until", None)]), frame)
        return all_of([first, each_round.repeated(rounds)])

    def _wait(self, kind: Literal["await", "confirm"], text: tree.Expression, line: Line) -> None:
        message = literal(text)
        self.waits.append(Wait(kind, line, message if isinstance(message, str) else None))

    def _call(self, node: tree.Call, frame: _Frame, *, piped: bool = False) -> Cost:
        first = self.block([argument.value for argument in node.arguments], frame)
        signature = None if node.name in FUNCTIONS else self._signature(node.name, frame)
        if signature is None:
            return first
        given: dict[str, tree.Expression | None] = {**bind_arguments(node, signature, pure=False)}
        if piped and (slot := pipe_slot(node, signature)):
            given[slot] = None
        return all_of([first, self._dispatch(signature, given, self._line(node, frame), frame)])

    def _dispatch(self, op: Signature, given: Arguments | None, line: Line, frame: _Frame) -> Cost:
        """One call, with all that it leads to. With nothing `given`, any argument may be."""
        if not op.internal and frame.scope is not None and op.name not in frame.scope:
            return _ONE_DISPATCH
        if given is None:
            given = dict.fromkeys(slot.name for slot in op.slots)
        composite = self._declaration("op", op.name, frame)
        if composite:
            inside = self._composite(composite, given, line, frame)
            op = replace(op, effects=inside.effects, risk=inside.risk)
        else:
            inside = self._inside(op, given, line, frame)
        use = _use(op, given, line, frame)
        self.uses.append(replace(use, declared_in=frame.program.file) if composite else use)
        return all_of([Cost(exactly(0 if op.internal else 1), ZERO, use.effects, use.risk), inside])

    def _inside(self, op: Signature, given: Arguments, line: Line, frame: _Frame) -> Cost:
        if op.name == "flow_run":
            return self._flow_run(given, line, frame)
        if op.name == "batch.run":
            return self._batch(given.get("actions"), line, frame)
        if op.name == "ai_segment":
            return self._segment(given, line, frame)
        if op.internal or op.name == "task":
            # A role's file may change before the run, so its tools are no bound.
            chosen = self._opening(op.name, line, "leads to calls that a model chooses", frame)
            return chosen if op.internal else all_of([Cost(effects=EFFECTS["read"]), chosen])
        if op.name == "spawn" and op.model_calls is None:
            return self._opening(op.name, line, "runs another journey or flow of the app", frame)
        if op.registered:
            return self._opening(op.name, line, "is a registered op, which may be replaced", frame)
        if op.model_calls is None:
            return Cost(ZERO, Unknown(f"{op.name} at {line} has no limit on its model calls"))
        return Cost(ZERO, exactly(op.model_calls))

    def _composite(self, op: tree.Flow, given: Arguments, line: Line, frame: _Frame) -> Cost:
        settings = settings_of(op)
        cost = self._follow(op.name, frame.program, op, given, line, frame)
        if "dispatches" in (limits := settings.get("limits", {})):
            cost = cost.within(limits["dispatches"])
        tags = effects_of(settings.get("effects", ()))
        risk = composite_risk(settings.get("risk"), [cost.risk])
        return replace(cost, effects=cost.effects | tags, risk=risk)

    def _flow_run(self, given: Arguments, line: Line, frame: _Frame) -> Cost:
        targets = [(by, literal(given[by])) for by in ("name", "path") if by in given]
        if len(targets) != 1 or not isinstance(targets[0][1], str):
            return self._opening("flow_run", line, "runs a flow that is computed", frame)
        by, target = targets[0]
        nearby = self._declaration("flow", target, frame) if by == "name" else None
        try:
            program, flow = (frame.program, nearby) if nearby else self.load(by, target)
        except FluxError as error:
            problem = str(error).partition("\n")[0]
            return self._opening("flow_run", line, f"cannot load its flow now: {problem}", frame)
        inputs = members(given.get("inputs")) or {}
        loading = Cost() if nearby else Cost(effects=EFFECTS["read"])
        return all_of([loading, self._follow("flow_run", program, flow, inputs, line, frame)])

    def _batch(self, actions: tree.Expression | None, line: Line, frame: _Frame) -> Cost:
        if not isinstance(actions, tree.ListOf):
            return self._opening("batch.run", line, "runs actions that are computed", frame)
        costs = []
        for action in actions.items:
            fields = members(action) or {}
            name = literal(fields.get("op"))
            if isinstance(name, str) and (op := self._signature(name, frame)):
                given = members(fields["input"]) if "input" in fields else {}
                costs.append(self._dispatch(op, given, self._line(action, frame), frame))
            else:
                reason = "has an action whose op is computed or unknown"
                costs.append(self._opening("batch.run", line, reason, frame))
        return all_of(costs)

    def _segment(self, given: Arguments, line: Line, frame: _Frame) -> Cost:
        names = literal(given.get("tools"))
        if not isinstance(names, list):
            return self._opening("ai_segment", line, "has tools that are computed", frame)
        listed = [tool for name in map(str, names) for tool in (name, *self.groups.get(name, ()))]
        inner = frame.narrowed(listed)
        tools = [op for name in listed if (op := self._signature(name, inner))]
        unbounded = Unknown(f"ai_segment at {line} calls its tools as often as the model asks")
        calls = all_of([self._dispatch(op, None, line, inner) for op in tools]).repeated(unbounded)
        return all_of([Cost(ZERO, _count(given.get("max_rounds"), line, frame)), calls])

    def _follow(
        self,
        op: str,
        program: tree.Program,
        flow: tree.Flow,
        given: Arguments,
        line: Line,
        frame: _Frame,
    ) -> Cost:
        callee = (program.file, flow.name if flow.kind != "op" else f"op {flow.name}")
        if callee in frame.callers:
            # All that it can reach is being listed already, under a scope at least as wide.
            again = Unknown(f"{op} at {line} runs {flow.name} from within itself")
            return Cost(again, again)
        sizes = {name: frame.sizes.of(value) for name, value in given.items()}
        key = (callee, frame.scope, frozenset(sizes.items()))
        if key not in self._followed:
            if self._depth > _DEEPEST or len(self._followed) > _MOST_FOLLOWED:
                return self._opening(op, line, "is among too many nested calls to follow", frame)
            inner = _Frame(program, Sizes(flow, sizes), (*frame.callers, callee), frame.scope)
            self._followed[key] = self.block(flow.body, inner)
        return self._followed[key]

    def _opening(self, op: str, line: Line, reason: str, frame: _Frame) -> Cost:
        opening = Opening(op, line, reason, frame.scope)
        self.openings.append(opening)
        uses = [
            _use(known, dict.fromkeys(slot.name for slot in known.slots), line, frame)
            for name in sorted(frame.scope or ())
            if name != op and (known := self.operations.get(name))
        ]
        self.uses += uses
        unknown = Unknown(str(opening))
        return Cost(unknown, unknown, frozenset().union(*(use.effects for use in uses)))

    def _signature(self, name: str, frame: _Frame) -> Signature | None:
        composite = self._declaration("op", name, frame)
        return signature_of(composite) if composite else self.operations.get(name)

    def _declaration(self, kind: str, name: str, frame: _Frame) -> tree.Flow | None:
        program = frame.program
        if program.file not in self._declared:
            flows = (each for each in program.declarations if isinstance(each, tree.Flow))
            self._declared[program.file] = {(flow.kind, flow.name): flow for flow in flows}
        return self._declared[program.file].get((kind, name))

    def _line(self, node: tree.Node, frame: _Frame) -> Line:
        file = frame.program.file
        return Line(node.at.line, None if file == self.root.file else file)


def _count(node: tree.Expression | None, line: Line, frame: _Frame) -> Bound:
    largest = named(f"rounds({line})", f"the most rounds that {line} asks for")
    return frame.sizes.of(node).number or largest


def _use(op: Signature, given: Arguments, line: Line, frame: _Frame) -> Use:
    values = {name: literal(value) for name, value in given.items()}
    written = {name: value for name, value in values.items() if value is not COMPUTED}
    computed = frozenset(values.keys() - written.keys())
    return Use(op.name, line, op.effects | frame.tags, op.risk, written, computed)
