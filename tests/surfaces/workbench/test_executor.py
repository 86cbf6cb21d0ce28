from contextlib import asynccontextmanager

import httpx2
import pytest
from starlette.applications import Starlette

from flux.exceptions import Denied
from flux.http import Listener
from flux.loop.resources import shipped
from flux.net.messages import Fetch
from flux.surfaces.docs.examples import examples
from flux.surfaces.docs.workbench.api import Workbench
from flux.surfaces.docs.workbench.limits import Limits
from flux.surfaces.docs.workbench.sandbox import ScratchSystem
from flux.system.commands import Command
from tests.support.manual import key_in

pytestmark = pytest.mark.anyio

WRITE = 'flow main\n  write(path: "hi.txt", content: "hi\\n")\n  return read("hi.txt")\n'
SPIN = "flow main\n  now()\n  repeat 10000000\n    repeat 10000000\n      x = 1\n"
LIMITS = Limits(cpu_seconds=1, memory_mib=256, steps=100, shown_mib=2, scratch_mib=1)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


class Bench:
    def __init__(self, workbench, url, http):
        self.workbench, self.url, self.http = workbench, url, http

    async def get(self, path, /, **params):
        return (await self.http.get(f"/api/{path}", params=params)).raise_for_status().json()

    async def post(self, path, **body):
        return (await self.http.post(f"/api/{path}", json=body)).raise_for_status().json()

    async def start(self, source, **more):
        return Followed(self, (await self.post("runs", source=source, **more))["id"])

    async def run(self, source, **more):
        """Its outcome, with everything approved and every question answered."""
        run = await self.start(source, **more)
        while not (await run.settled()).outcome:
            request = run.requests[0]
            given = {"approve": True} if request["kind"] == "approval" else {"value": "Faster"}
            assert await run.answer(step=request["step"], **given) == {}
        return run


class Followed:
    def __init__(self, bench, id):
        self.bench, self.path, self.after = bench, f"runs/{id}", 0
        self.rows, self.requests, self.outcome = {}, [], None

    async def poll(self):
        news = await self.bench.get(f"{self.path}/events", after=self.after)
        self.after = news["next"]
        for event in news["events"]:
            if event["type"] == "row":
                self.rows[event["step"]] = event
            elif event["type"] == "pending":
                self.requests = event["requests"]
            else:
                self.outcome = event

    async def settled(self):
        await self.poll()
        while not (self.requests or self.outcome):
            await self.poll()
        return self

    async def answer(self, **answer):
        return await self.bench.post(f"{self.path}/answer", **answer)

    async def cancel(self):
        await self.bench.post(f"{self.path}/cancel")
        return (await self.settled()).outcome


@asynccontextmanager
async def served(limits):
    async with (
        Workbench(limits) as workbench,
        Listener(Starlette(routes=workbench.routes), "127.0.0.1:0") as listener,
        httpx2.AsyncClient(base_url=listener.url, trust_env=False, timeout=25) as http,
    ):
        http.headers["x-flux-key"] = key_in(await http.get(workbench.address(listener.url)))
        yield Bench(workbench, listener.url, http)


@pytest.fixture(scope="module")
async def shared():
    async with served(LIMITS) as bench:
        yield bench


@pytest.fixture
async def bench(shared):
    await shared.post("reset")
    return shared


def boxes(graph):
    for box in graph:
        yield box
        for arm in box["arms"]:
            yield from boxes(arm["body"])


async def test_the_address_lets_one_browser_in(bench):
    address = bench.workbench.address(bench.url, "slides.html#5")
    async with httpx2.AsyncClient(base_url=bench.url, trust_env=False, timeout=60) as other:
        assert (await other.get("/api/enter?token=wrong")).headers["location"] == "/"
        await other.head(address)
        assert (await other.get("/api/files")).status_code == 403
        entered = await other.get(address)
        assert entered.headers["location"] == f"/slides.html?key={key_in(entered)}#5"
        # A server on another port is sent the cookie, and never the key.
        assert (await other.get("/api/files")).status_code == 403
        other.headers["x-flux-key"] = key_in(entered)
        assert {"HttpOnly", "SameSite=strict"} < set(entered.headers["set-cookie"].split("; "))
        assert (await other.get("/api/files")).status_code == 200
        other.cookies.clear()
        assert (await other.get(address)).headers["location"] == "/"
        assert (await other.get("/api/files")).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://127.0.0.1:1"}, {"sec-fetch-site": "same-site"}, {"host": "flux.example"}],
)
async def test_another_origin_is_refused_though_it_has_the_cookie(bench, headers):
    headers = headers | {"cookie": "; ".join(f"{k}={v}" for k, v in bench.http.cookies.items())}
    refused = await bench.http.post("/api/runs", json={"source": WRITE}, headers=headers)
    assert (refused.status_code, refused.json()) == (
        403,
        {"error": "the workbench answers only its own pages"},
    )


async def test_bad_requests_name_their_cause(bench):
    assert "100,000" in (await bench.post("check", source="#" * 100_001))["error"]
    assert "no such run" in (await bench.get("runs/gone/events"))["error"]
    assert "no file" in (await bench.get("file", path="../scratch/VERSION"))["error"]
    assert (await bench.http.post("/api/check", content=b" " * 2**21)).status_code == 413
    assert (await bench.http.post("/api/check", json={"source": 1})).status_code == 400
    run = await bench.run("flow main(n: Number)\n  return n\n", inputs={"n": "x"})
    assert (run.outcome["status"], "'n'" in run.outcome["error"]) == ("failed", True)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_positions_are_in_utf_16(bench, mark, newline):
    source = mark + 'flow main\n  # 🦀\n  return ["🦀é", raed("a")]\n'.replace("\n", newline)
    (problem,) = (await bench.post("check", source=source))["diagnostics"]
    units = source.encode("utf-16-le")
    assert units[2 * problem["from"] : 2 * problem["to"]].decode("utf-16-le") == "raed"
    assert "did you mean 'read'" in problem["message"]


async def test_it_completes_and_formats(bench):
    source = 'flow main\n  x = "🦀" + rea'
    offered = await bench.post("complete", source=source, offset=len(source) + 1)
    assert offered["from"] == len(source) - 2
    assert "read" in [item["label"] for item in offered["items"]]
    formatted = await bench.post("format", source="flow main\n  x=1\n")
    assert formatted == {"source": "flow main\n  x = 1\n"}
    assert "error" in await bench.post("format", source="flow main\n  x = (")


async def test_a_write_shows_its_diff_and_lands_in_the_scratch_folder(bench):
    run = await (await bench.start(WRITE)).settled()
    (request,) = run.requests
    assert "+hi" in request["actions"][0]["diff"]
    assert not (bench.workbench.folder / "hi.txt").exists()
    assert "error" in await run.answer(step="write", value=3)
    assert await run.answer(step="write", approve=True) == {}
    assert (await run.settled()).outcome["result"] == "hi\n"
    assert "approved by you" in run.rows["write"]["text"]
    assert "no answer" in (await run.answer(step="write", approve=True))["error"]
    files = (await bench.get("files"))["files"]
    assert [(f["path"], f["state"]) for f in files if f["state"] != "fixture"] == [
        ("hi.txt", "new")
    ]
    assert await bench.get("file", path="hi.txt") == {"text": "hi\n"}
    await bench.post("reset")
    assert not (bench.workbench.folder / "hi.txt").exists()


async def test_a_write_can_be_denied_or_cancelled(bench):
    denied, cancelled = [await (await bench.start(WRITE)).settled() for _ in range(2)]
    await denied.answer(step="write", approve=False, reason="not now")
    assert "not now" in (await denied.settled()).outcome["error"]
    assert (await cancelled.cancel())["status"] == "cancelled"
    assert not (bench.workbench.folder / "hi.txt").exists()


async def test_each_example_of_the_manual_runs_or_is_refused(bench):
    ran = {}
    for id, example in examples().items():
        found = await bench.post("check", source=example.source)
        flows = [f for f in found["flows"] if f["name"] == found["entry"] and f["runnable"]]
        if not (flows and found["graph"]):
            continue
        await bench.post("reset")
        inputs = {each["name"]: each["default"] for each in flows[0]["parameters"]}
        run = ran[id] = await bench.run(example.source, inputs=inputs)
        if found["unavailable"]:
            assert "the workbench, which has no" in str(run.outcome), id  # Or the flow caught it.
        else:
            assert run.outcome["status"] == "done", (id, run.outcome)
        drawn = {box["id"]: box for box in boxes(found["graph"])}
        for step, row in run.rows.items():
            box = drawn[row["node"]]
            assert not box["calls"] or any(call["op"] in step for call in box["calls"]), id
    assert len(ran) > 20
    assert ran["rust-files"].outcome["result"]["files"] == [
        *("src/chime.rs", "src/lib.rs", "src/main.rs", "tests/chime.rs")
    ]
    assert ran["tour:0"].outcome["result"] == "2 lines in notes"


async def test_each_step_lights_the_line_that_made_it(bench):
    source = """flow main
  when path_exists("1") || path_exists("1")
    now()
  else
    path_exists("2")
  path_exists("3")
  match 2
    case 1
      now()
    case 2
      repeat 2, until: path_exists("4")
        path_exists("5")
  parallel
    branch a
      path_exists("6")
    branch b
      scope
        path_exists("7")
      finally
        path_exists("8")
"""
    graph = (await bench.post("check", source=source))["graph"]
    labels = {box["id"]: box["label"] for box in boxes(graph)}
    rows = (await bench.run(source)).rows.values()
    lit = {(row["text"].split('"')[1], labels[row["node"]].split('"')[1]) for row in rows}
    assert lit == {(digit, digit) for digit in "12345678"}


async def test_an_agent_loop_runs_with_the_mock(bench):
    source = shipped("adaptive.flux")
    (prompt,) = (await bench.post("check", source=source))["flows"][0]["parameters"]
    run = await bench.run(source, inputs={"input": prompt["default"]})
    assert run.outcome["status"] == "done"
    assert await bench.get("file", path="notes/today.md") == {"text": "Call Sam\n"}


@pytest.mark.parametrize(
    ("call", "lack"),
    [
        ('proc.run(program: "true")', "processes"),
        ('bash("true")', "processes"),
        ("git_status()", "git"),
        ('web.fetch("{url}")', "network"),
        ('op.register(source: "op a\\n  1\\n", scope: "global")', "Flux home"),
    ],
)
async def test_what_reaches_further_is_drawn_and_then_refused(bench, call, lack):
    source = f"flow main\n  {call.format(url=bench.url)}\n"
    found = await bench.post("check", source=source)
    assert found["unavailable"] == [call.partition("(")[0]], found
    assert found["graph"][0]["calls"][0]["decision"] == "deny"
    outcome = (await bench.run(source)).outcome
    assert outcome["status"] == "denied"
    assert f"the workbench, which has no {lack}" in outcome["error"]


async def test_the_system_refuses_whatever_policy_says(bench):
    system = ScratchSystem(bench.workbench.folder, LIMITS)
    for attempt in system.run, system.start:
        with pytest.raises(Denied, match="no processes"):
            await attempt(Command(("true",)))
    with pytest.raises(Denied, match="no network"):
        await system.fetch(Fetch("GET", bench.url))


async def test_it_reads_no_other_folder_and_has_no_other_model(bench, tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    assert (await bench.run(f'flow main\n  read("{private}")\n')).outcome["status"] == "denied"
    roles = bench.workbench.folder / ".flux" / "agents"
    roles.mkdir(parents=True)
    (bench.workbench.folder / "script.json").write_text('["Scripted."]')
    (roles / "actor.md").write_text("---\ndescription: Acts\nmodel: mock/script.json\n---\nAct.\n")
    run = await bench.run('flow main\n  task(role: "actor", task: "Act")\n')
    assert "no model but mock" in run.outcome["error"]


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (SPIN, "1 s of processor time"),
        ("flow main\n  repeat 1000\n    try\n      now()\n    catch e\n      e\n", "100 steps"),
        (
            "flow main\n" + "".join(f'  x{i} = repeat("x", 7000000) + "{i}"\n' for i in range(60)),
            "256 MiB of memory",
        ),
        (
            'flow main\n  each f in ["a", "b"]\n    write(path: f, content: repeat("x", 600000))\n',
            "1 MiB in 500 files and folders",
        ),
        ('flow main\n  repeat("x", 3000000)\n', "2 MiB of timeline and result"),
    ],
    ids=["processor", "steps", "memory", "disk", "result"],
)
async def test_a_runaway_is_stopped_at_a_stated_limit(bench, source, limit):
    assert limit in (await bench.get("limits"))["limits"]
    assert f"the workbench's limit of {limit}" in (await bench.run(source)).outcome["error"]


async def test_a_busy_run_leaves_the_server_answering_and_can_be_cancelled(bench):
    run = await bench.start(SPIN)
    await run.poll()
    assert (await bench.post("check", source=WRITE))["diagnostics"] == []
    assert (await run.cancel())["status"] == "cancelled"


async def test_a_cancelled_run_cleans_up(bench):
    waiting = "    loop for 1m, every: 1s\n      now()\n"
    run = await bench.start(f"flow main\n  scope\n{waiting}  finally\n    cwd()\n")
    await run.poll()
    assert (await run.cancel())["status"] == "cancelled"
    assert run.rows["scope:finally/cwd"]["state"] == "done"


async def test_a_fifth_run_takes_the_place_of_the_oldest(bench):
    first, second, *_ = [await (await bench.start(WRITE)).settled() for _ in range(5)]
    assert (await first.settled()).outcome["status"] == "cancelled"
    assert await second.answer(step="write", approve=False) == {}


async def test_the_clock_stops_a_run_and_leaving_removes_the_folder():
    async with served(Limits(seconds=0.05)) as bench:
        run = await bench.start(WRITE)
        while not run.outcome:
            await run.poll()
        assert "0.05 s in all" in run.outcome["error"]
    assert not bench.workbench.folder.parent.exists()


async def test_a_check_follows_a_flow_in_the_scratch_folder_and_none_outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inner.flux").write_text('flow outside\n  read("a")\n')
    source = 'flow f\n  flow_run(path: "inner.flux")\n'
    async with served(LIMITS) as bench:

        async def ops():
            return [
                op["op"] for op in (await bench.post("check", source=source))["footprint"]["ops"]
            ]

        assert await ops() == ["flow_run"]
        (bench.workbench.folder / "inner.flux").write_text('flow inside\n  delete("a")\n')
        assert await ops() == ["delete", "flow_run"]
