"""Slow pure work leaves the event loop free, can be stopped, and gives what quick work would."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from textwrap import dedent, indent

import pytest

from flux import offload
from flux.envelope.diffs import diff, diff_off_loop
from flux.exceptions import InvalidValue, Suspended
from flux.host.answers import Value
from flux.interpreter import pure
from flux.lang import effort
from flux.lang.effort import TooSlow
from flux.lang.evaluate import compile_expression
from flux.lang.functions.markup import to_markdown
from flux.lang.parser import parse_expression
from flux.secrets.registry import Secrets
from flux.system.base import Contents
from tests.support.guarded import bearer
from tests.support.serving import started, until

ENDLESS = 'regex_extract(s: repeat("a", 2000000), pattern: "a*b|a", all: true)'
LARGE = {
    "xs": list(range(20_000)),
    "ys": list(range(20_000)),
    "nested": [[{"a": list(range(20_000))}]],
    "object": {f"k{n}": n for n in range(20_000)},
    "text": "[" + "1," * 1_000_000 + "1]",
    "holder": {"text": "[" + "1," * 50_000 + "1]"},
}


@pytest.mark.parametrize(
    "source",
    [
        *(f"{name}(xs)" for name in ("sort", "dedupe", "sum", "min", "join", "all")),
        *(f"{name}(text)" for name in ("split", "upper", "html_to_markdown", "url_segment")),
        *("flatten(nested)", "keys(object)", "has([1], xs)", 'parse(text, as: "json")'),
        'concat(xs, "")',
        *("xs == ys", "xs != ys", '"" + xs', '"{xs}"', '"{holder.text.0}"', "holder.text[0]"),
        'map([1], expr: "sort(v)", vars: {v: repeat("x", 100000)})',
        "map([1], expr: \"split(repeat('x,', 100000))\")",
        'map([1], path: repeat("a.", 1000))',
        'regex_match(text, "x")',
        r'regex_match("a", "\\pL{900}")',
    ],
)
def test_quick_code_refuses_slow_work(source):
    with pytest.raises(TooSlow):
        compile_expression(parse_expression(source), quick=True)(LARGE)


@pytest.mark.parametrize(
    "source", ["len(xs)", "first(xs)", "top(xs, 3)", "xs == []", "object.k7", '"{object.k7}"']
)
def test_a_glance_at_a_large_value_is_quick(source):
    node = parse_expression(source)
    assert compile_expression(node, quick=True)(LARGE) == compile_expression(node)(LARGE)


def test_adding_to_a_large_list_that_was_measured_is_quick_and_still_bounded():
    add = compile_expression(parse_expression("concat(pages, [page])"), quick=True)
    env = {"pages": [], "page": "x" * 60_000}
    with pytest.raises(InvalidValue, match="64 MiB"):
        while True:
            env["pages"] = add(env)
    assert len(env["pages"]) == 64 * 2**20 // 60_003


@pytest.mark.parametrize("source", ['map([1], expr: "it")', 'regex_extract("aa", "a", all: true)'])
def test_quick_code_gives_up_when_its_time_is_spent(source, monkeypatch):
    monkeypatch.setattr(effort, "QUICK_SECONDS", -1)
    with pytest.raises(TooSlow):
        compile_expression(parse_expression(source), quick=True)({})
    assert len(compile_expression(parse_expression(source))({})) > 0


def test_slow_work_goes_on_from_where_quick_code_gave_up(project):
    source = """\
        flow f(xs: List<Number>)
          n = 0
          log = ""
          repeat 5, until: sum(xs) > 0 && n == 4 -> rounds
            n = n + 1
            when has(xs, 7)
              log = log + "a"
              seq -> top
                log = log + "b"
                max(xs)
              log = log + "c"
            n = n + 1
          repeat 2
            when true
              n = n + 1
              match len("{xs}") > 9
                case true
                  n = n + min(xs) + 10
              n = n + 100
          try
            sum(concat(xs, ["x"]))
          catch problem
            return [n, log, top, rounds, problem]
        """
    outcome = project.run(dedent(source), inputs={"xs": LARGE["xs"]})
    problem = "'sum' takes Numbers, but item 20000 is the String \"x\""
    assert outcome.result == [226, "abcabc", 19_999, [2, 4], problem]


STOPPED = {
    "in a block": (f"n = 1\nn = len({ENDLESS})\nn = 3", "1"),
    "in a round": (f"repeat 9\n  n = n + 1\n  when n == 3\n    {ENDLESS}\n  n = n + 1", "3"),
    "in an until": (f"repeat 9, until: n == 2 && len({ENDLESS}) > 0\n  n = n + 1", "2"),
    "after one that ended": (f'n = len(split(repeat("x", 70000), ""))\n{ENDLESS}', "70000"),
}


@pytest.mark.parametrize(("body", "seen"), STOPPED.values(), ids=STOPPED)
def test_a_timeout_stops_slow_work_and_cleans_up_from_there(
    project, monkeypatch, advance, body, seen
):
    async def in_helper(node, lenient, env):
        if "regex_extract" in repr(node):
            entered.append(node)
            advance(3600)
        return await real(node, lenient, env)

    real, entered = pure._in_helper, []
    monkeypatch.setattr(pure, "_in_helper", in_helper)
    source = (
        f"flow f\n  n = 0\n  try\n    timeout 1h\n      scope\n{indent(body, ' ' * 8)}\n"
        '      finally\n        append(path: "seen", content: "{n}")\n  await "go"'
    )
    parked = project.run(source, assume_yes=True)
    assert project.resume(parked.session, Value("on"), assume_yes=True).result == "on"
    assert (project.read("seen"), len(entered)) == (seen, 1)


def test_a_parallel_each_that_never_waits_can_be_timed_out(project):
    source = """
        flow f(xs: Any)
          s = repeat("é", 900000)
          timeout 20ms
            each x in xs, parallel: 4
              len(upper(s))
        """
    assert "timed out" in project.run(source, inputs={"xs": [0] * 200_000}).error


def test_a_helper_has_no_secrets_and_its_death_is_no_error_of_the_flow(monkeypatch):
    async def main():
        assert await offload.offload(os.getenv, "SOME_API_KEY") is None
        with pytest.raises(Suspended, match="ended early"):
            await offload.offload(os._exit, 1)
        assert await offload.offload(abs, -1) == 1

    monkeypatch.setenv("SOME_API_KEY", "a-secret-value")
    offload._pool.close()
    asyncio.run(main())


@pytest.mark.parametrize("entry", ["", "{}"])
def test_a_helper_imports_nothing_from_the_workspace(tmp_path, monkeypatch, entry):
    for name in ("pickle", "msgspec", "markdownify", "lxml"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry.format(tmp_path), *sys.path])
    offload._pool.close()
    assert asyncio.run(offload.offload(to_markdown, "<b>a</b>")) == "**a**"


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", True), ("executable", "/opt/uwsgi"), ("executable", None)]
)
def test_a_frozen_or_embedded_program_is_not_started_again_as_a_helper(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert asyncio.run(offload.offload(os.getpid)) == os.getpid()


def test_a_diff_that_is_slow_to_make_lets_the_loop_run_and_is_the_same():
    before = [f"line {n}\n" for n in range(400)]
    after = [line.upper() if n % 2 else line for n, line in enumerate(before)]
    files = [Contents("a.txt", "".join(before).encode(), "".join(after).encode())]

    async def main():
        asyncio.get_running_loop().call_soon(turns.append, "other work")
        return await diff_off_loop(files, Secrets()), list(turns)

    turns = []
    assert asyncio.run(main()) == (diff(files, Secrets()), ["other work"])


def helpers_of(pid):
    """Its children, less those that have ended and are yet to be reaped."""
    children = set()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # The thread has ended.
            children.update(map(int, (task / "children").read_text().split()))
    return [*filter(is_running, children)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="it reads /proc")
def test_a_server_answers_times_out_and_cancels_during_slow_work(project):
    timed = {
        "regex": ENDLESS,
        "html": 'html_to_markdown(repeat("<p>Some <b>bold</b> text, and more.</p>", 45000))',
        "map": 'map(split(repeat("x", 1500000), ""), expr: "upper(it) + lower(it)")',
    }
    for name, work in timed.items():
        project.write(f".flux/flows/{name}.flux", f"flow {name}\n  timeout 50ms\n    {work}\n")
    project.write(".flux/flows/endless.flux", f"flow endless\n  {ENDLESS}\n")
    project.env["FLUX_SERVER_TOKEN"] = token = "the-servers-token"
    with (
        ThreadPoolExecutor() as threads,
        started(project, "serve", "--bind", "127.0.0.1:0") as server,
    ):
        http = server.http
        http.headers.update(bearer(token))
        for name in timed:
            assert "timed out after 50ms" in http.post(f"/flows/{name}").text
        until(lambda: not helpers_of(server.pid))

        running = threads.submit(http.post, "/flows/endless")
        (run,) = until(project.store.unfinished)
        helpers = until(lambda: helpers_of(server.pid))
        assert http.get("/health").status_code == 200
        assert http.post(f"/sessions/{run.session}/cancel").status_code == 200
        assert running.result().json()["status"] == "cancelled"
        until(lambda: not any(map(is_running, helpers)))

        threads.submit(http.post, "/flows/endless")
        helpers = until(lambda: helpers_of(server.pid))
        server.kill()
        until(lambda: not any(map(is_running, helpers)))
