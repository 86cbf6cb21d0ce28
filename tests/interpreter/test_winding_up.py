"""Cancelled work cleans up once, from the inside out, and a resume adds nothing to it."""

import asyncio
from textwrap import dedent, indent

import pytest

from flux.envelope.operation import Operation, parameters, typed
from flux.exceptions import Interrupted
from flux.host.answers import Value

PROGRAMS = {
    "a parked arm cleans up before the scope around it": (
        """
        timeout 1h
          scope
            parallel
              branch a
                scope
                  await "never"
                finally
                  mark("inner")
              branch b
                hang()
          finally
            mark("outer")
        """,
        ["inner", "outer"],
    ),
    "an arm that never started has nothing to clean up": (
        """
        race 1m
          branch a
            1
          branch b
            scope x = false && hang()
              hang()
            finally
              mark("ghost")
        """,
        [],
    ),
    "a pure loop stops where it was cancelled": (
        """
        timeout 250ms
          scope
            repeat 10000000
              repeat 10000000
                1
          finally
            mark("tidy")
        """,
        ["tidy"],
    ),
    "a cancelled call stays charged to its budget": (
        """
        budget 2
          try
            timeout 1h
              hang()
          mark(1)
          mark(2)
        """,
        [1],
    ),
    "an earlier interruption that was caught does not end the winding up": (
        """
        timeout 1h
          try
            stall()
          scope
            hang()
          finally
            mark("tidy")
        """,
        ["tidy"],
    ),
    "a once whose effect was interrupted is not run again": (
        """
        repeat 2
          try
            timeout 1h
              once "pay"
                pay()
        """,
        ["pay"],
    ),
}


@pytest.fixture
def world(advance):
    async def mark(call):
        marks.append(call.arguments["x"])

    async def hang(call):
        advance(3600)
        await asyncio.Event().wait()

    async def pay(call):
        marks.append("pay")
        await hang(call)

    async def stall(call):
        raise Interrupted("timed out")

    def operation(perform, idempotency, **schema):
        return Operation(
            name=perform.__name__,
            description="",
            schema=parameters(**schema),
            perform=perform,
            effects=frozenset(),
            idempotency=idempotency,
        )

    marks = []
    operations = [
        operation(mark, "non_idempotent", x=typed(None, "")),
        operation(stall, "non_idempotent"),
        operation(pay, "non_idempotent"),
        operation(hang, "idempotent"),
    ]
    return marks, {"operations": operations, "assume_yes": True}


@pytest.mark.parametrize(("body", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_live_and_resumed_runs_end_alike(project, world, body, expected):
    marks, options = world
    source = f'flow f\n  try{indent(dedent(body), "    ")}  await "go"'
    parked = project.run(source, **options)
    assert ([request["step"] for request in parked.pending], marks) == (["await"], expected)
    assert project.resume(parked.session, Value("on"), **options).result == "on"
    assert marks == expected


def test_a_called_flows_op_is_judged_as_itself_and_not_as_its_callers_namesake(project):
    project.write("c.flux", 'op deploy()\n  risk "critical"\n  1\nflow c\n  deploy()')
    outcome = project.run('op deploy()\n  1\nflow f\n  flow_run(path: "c.flux")')
    assert outcome.status == "awaiting_approval"


def test_a_memo_gives_nothing_to_a_call_that_is_now_denied(project):
    project.write("a", "private")
    source = 'flow f\n  memo x = read("a")'
    session = project.run(source).session
    project.configure('permissions.deny = ["read(a)"]')
    assert project.run(source, session=session).status == "denied"


def test_the_deepest_blocks_in_the_deepest_ops_run(project):
    blocks = "".join("  " * level + "retry 1\n" for level in range(1, 96))
    ops = (
        f"op o{n}\n{blocks}{'  ' * 96}{f'o{n + 1}()' if n < 15 else 'len(cwd()) > 0'}\n"
        for n in range(16)
    )
    assert project.run("".join(ops) + "flow f\n  o0()").result is True


@pytest.mark.parametrize(
    "growth",
    [
        'x = repeat("a", 30000000)\n  repeat 1000 -> all\n    upper(x)',
        'x = repeat("a", 30000000)\n  each n in [1, 2, 3, 4], parallel: 2\n    upper(x)',
        "x = [1]\n  repeat 40\n    x = [x, x]",
    ],
)
def test_a_value_is_refused_as_it_passes_its_limit(project, growth):
    assert "64 MiB" in project.run(f"flow f\n  {growth}\n  1").error
