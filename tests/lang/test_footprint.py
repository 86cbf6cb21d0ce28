from textwrap import dedent, indent

import pytest

from flux.exceptions import UserError
from flux.lang.cost_analysis.walk import footprint
from flux.lang.parser import parse
from flux.lang.signature import Signature, Slot


def op(name, *required, optional=(), **facts):
    slots = [*map(Slot, required), *(Slot(slot, required=False) for slot in optional)]
    return Signature(name, tuple(slots), **facts)


OPERATIONS = {
    signature.name: signature
    for signature in (
        op("read", "path", effects=frozenset({"read"})),
        op("write", "path", "content", effects=frozenset({"write_file"}), risk="medium"),
        op("ai.reason", "ask", effects=frozenset({"model"}), model_calls=2),
        op("ai_segment", "goal", "tools", "max_rounds", model_calls=None),
        op("flow_run", optional=("name", "path", "inputs")),
        op("batch.run", "actions"),
        op("explore", "state", internal=True, model_calls=None),
    )
}


def parsed(source, file):
    program, problems = parse(source, file)
    assert not problems
    return program, program.declarations[0]


def of(body, others="", head="flow main(xs: List<Any>, n: Number)", **saved):
    def load(by, target):
        if target not in saved:
            raise UserError(f"no saved flow '{target}'")
        return parsed(saved[target], f"{target}.flux")

    source = f"{head}\n{indent(dedent(body).strip(), '  ')}\n{dedent(others)}"
    return footprint(*parsed(source, "main.flux"), OPERATIONS, load, {"workspace.read": ["read"]})


R = 'read("a")'


@pytest.mark.parametrize(
    ("body", "most"),
    [
        ("len(xs)", "0"),
        (f"len(read({R}))", "2"),
        (f"when {R}\n  {R}\nelse\n  {R}\n  {R}", "3"),
        (f"match n\n  case 1\n    {R}\n  default\n    {R}", "1"),
        (f"try\n  {R}\ncatch\n  {R}", "2"),
        (f"fallback\n  branch\n    {R}\n  branch\n    {R}", "2"),
        (f"race 1s\n  branch a\n    {R}\n  branch b\n    {R}", "2"),
        (f"saga\n  step\n    {R}\n  undo\n    {R}", "2"),
        (f"scope x = {R}\n  {R}\nfinally\n  {R}", "3"),
        (f"pipe\n  {R}\n  read()", "2"),
        (f"retry 3\n  repeat 4, until: {R}\n    {R}", "24"),
        (f"repeat n\n  {R}", "n"),
        (f"repeat len(xs)\n  {R}", "len(xs)"),
        (f"repeat n * 2\n  {R}", "rounds(line 2)"),
        (f"loop for 1s, every: 300ms\n  {R}", "4"),
        (f"{R}\neach x in xs\n  {R}\n  {R}", "1 + 2·len(xs)"),
        (f"each x in xs\n  each y in xs\n    {R}", "len(xs)·len(xs)"),
        (f"each x in [n, n]\n  {R}", "2"),
        (f"repeat 2\n  ys = [1, 2, 3]\n  each y in ys\n    {R}", "6"),
        (f"ys = {R}\neach y in ys\n  {R}", "1 + len(ys)"),
        (f"each x in xs\n  each y in x\n    {R}", "len(xs)·longest(line 3)"),
        (f"xs = merge([xs, xs])\neach x in xs\n  {R}", "longest(line 3)"),
        (f"ys = [1]\nseq -> ys\n  xs\neach y in ys\n  {R}", "longest(line 5)"),
        (f"retry 2\n  ys = {R}\n  each y in ys\n    {R}", "2 + 2·longest(line 4)"),
        (f"budget 5\n  {R}", "1"),
        (f"budget 5\n  each x in xs\n    {R}", "5"),
        ("budget 5\n  flow_run(name: n)", "5"),
        ("each x in []\n  flow_run(name: n)", "0"),
        ('batch.run([{ op: "read", input: { path: n } }, { op: "read" }])', "3"),
        ("batch.run(xs)", "unknown"),
        ("explore(n)", "unknown"),
    ],
)
def test_the_most_dispatches(body, most):
    assert str(of(body).dispatches) == most


def test_a_formula_is_evaluated_from_its_quantities():
    bound = of(f"{R}\nrepeat n\n  each x in xs\n    {R}").dispatches
    assert bound.evaluate({"len(xs)": 3, "n": 2}) == 7
    assert bound.evaluate({"len(xs)": 3, "n": -2}) == 1


def test_a_composite_op_takes_its_sizes_from_each_call_and_its_effects_from_its_body():
    ops = """
        op save(xs: List<Any>)
          effects [read]
          each x in xs
            write(path: x, content: "")
        op few(xs: List<Any>)
          limits { dispatches: 3 }
          save(xs)
    """
    assert str(of("save(xs)\nsave([1, 2])", ops).dispatches) == "4 + len(xs)"
    assert str(of("save(n.items)", ops).dispatches) == "1 + longest(line 6)"
    found = of("few(xs)", ops)
    assert str(found.dispatches) == "4"
    assert {use.op: use.effects for use in found.uses}["few"] == {"read", "write_file"}


def test_a_journeys_event_may_supply_a_symbol_that_is_bound_only_sometimes():
    body = f"flow\n  when c\n    ys = [1]\n  each y in ys\n    {R}"
    assert str(of(body, head="journey j").dispatches) == "longest(line 5)"


def test_flow_run_is_followed_in_the_file_and_then_among_saved_flows():
    saved = {
        "near": "flow near\n  explore(1)",
        "far": f"flow far(ys: Any)\n  each y in ys\n    {R}",
    }
    body = 'flow_run(name: "near")\nflow_run(name: "far", inputs: { ys: xs })'
    found = of(body, f"flow near\n  {R}", **saved)
    assert str(found.dispatches) == "3 + len(xs)"
    assert [str(use.line) for use in found.uses if use.op == "read"] == ["line 5", "far.flux:3"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('flow_run(name: "{n}")', "flow_run at line 2 runs a flow that is computed"),
        ('flow_run(name: "main")', "flow_run at line 2 runs main from within itself"),
        ('flow_run(name: "a")', "flow_run at a.flux:2 runs a from within itself"),
        ('flow_run(name: "b")', "flow_run at line 2 cannot load its flow now: no saved flow 'b'"),
    ],
)
def test_an_unknown_bound_names_the_call(call, cause):
    found = of(call, a='flow a\n  flow_run(name: "a")')
    assert found.dispatches.cause == found.model_calls.cause == cause


def test_model_calls():
    assert str(of('each x in xs\n  ai.reason("?")').model_calls) == "2·len(xs)"
    segment = of('ai_segment(goal: "g", tools: ["workspace.read"], max_rounds: 4)')
    assert (str(segment.dispatches), str(segment.model_calls)) == ("unknown", "4")
    assert {use.op for use in segment.uses} == {"ai_segment", "read"}
    nested = of('ai_segment(goal: "g", tools: ["ai.reason"], max_rounds: 4)')
    assert str(nested.model_calls) == "unknown"


def test_with_tools_narrows_what_is_reached_and_a_refused_call_still_counts():
    found = of('with_tools ["save"]\n  save()', 'op save\n  write(path: "a", content: "")')
    assert ([use.op for use in found.uses], str(found.dispatches)) == (["save"], "2")
    found = of('with_tools ["batch.run", "read"]\n  batch.run(xs)')
    assert {use.op for use in found.uses} == {"batch.run", "read"}
    assert found.openings[0].scope == {"batch.run", "read"}


def test_arguments_tags_and_waits():
    found = of(
        """
        @effect(money)
        x = write(path: "a{{", content: "{n}")
        confirm "Sure?"
          await "Who is {n}?"
        """
    )
    (use,) = found.uses
    assert (use.literal, use.computed) == ({"path": "a{"}, {"content"})
    assert use.effects == found.effects == {"write_file", "money"}
    assert [(wait.kind, wait.line.number, wait.text) for wait in found.waits] == [
        ("confirm", 4, "Sure?"),
        ("await", 5, None),
    ]


def test_ops_that_fan_out_or_nest_deeply_are_no_trouble():
    def chain(length):
        ops = "".join(f"op o{i}\n  o{i + 1}()\n  o{i + 1}()\n" for i in range(length))
        return of("o0()", f"{ops}op o{length}\n  1")

    assert chain(15).dispatches.evaluate() == 2**16 - 1
    assert "too many nested calls" in chain(2000).dispatches.cause
