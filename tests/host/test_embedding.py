"""`Flux` as a program holds it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from flux import Flux
from flux.exceptions import FluxError, ToolError, UserError
from flux.host import subscriptions as streams
from flux.journal.records import Closed, Opened, Receipt
from flux.models.scripted import ScriptFileModel
from tests.support import forking
from tests.support.project import call, reply

ONE = "flow main\n  return 1"
WRITE = 'flow main\n  write(path: "a.txt", content: "hi")'
ASK = 'flow main\n  await n: Number = "How many?"\n  return n'
SECRET = "correct-horse-battery"


@pytest.fixture
def make(project):
    made = []

    def make(**options):
        made.append(Flux(project.root, environ=project.env, **options))
        return made[-1]

    yield make
    for flux in made:
        asyncio.run(flux.aclose())


def run(flux, source, *inputs, **options):
    return asyncio.run(flux.run_flow(source, *inputs, **options))


def reading(path):
    return f'flow main\n  return read("{path}")'


def python(project, source, *args, cold=False):
    (program := project.folder / "program.py").write_text(source)
    done = forking.python(program, args, project.root, project.env, cold=cold)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_default_host_imports_nothing_heavy(project):
    source = (
        "import asyncio, sys; from flux import Flux\n"
        f"asyncio.run(Flux().run_flow({ONE!r}))\n"
        "print({'sqlite3', 'httpx2', 'httpcore2', 'click'} & set(sys.modules))"
    )
    assert python(project, source, cold=True) == "set()"
    assert list(project.root.iterdir()) == []


def test_only_a_configured_host_reads_the_config_and_shares_the_commands_store(project, make):
    project.configure('[permissions]\nallow = ["write"]')
    assert run(make(), WRITE).status == "awaiting_approval"

    async def configured():
        async with Flux.configured(project.root, environ=project.env) as flux:
            return await flux.run_flow(WRITE)

    outcome = asyncio.run(configured())
    assert (outcome.status, project.read("a.txt")) == ("done", "hi")
    assert project.flux("replay", outcome.session).returncode == 0


def test_secret_files_ask_and_secrets_are_masked_with_no_config(project, make):
    project.write(".env", f"API_KEY={SECRET}")
    project.write("notes.txt", f"{SECRET} open-sesame")
    flux = make(secrets={"WORD": "open-sesame"})
    assert run(flux, reading(".env")).status == "awaiting_approval"
    shown = run(flux, reading("notes.txt")).result
    assert "API_KEY" in shown and "WORD" in shown
    assert SECRET not in shown and "sesame" not in shown


def test_the_store_and_the_flux_home_are_hidden(project, make):
    project.env["FLUX_HOME"] = str(project.write("home/config.toml", "").parent)
    flux = make(store=project.root / "state", allow=["read"])
    for path in ("state/journal.sqlite", "home/config.toml"):
        assert run(flux, reading(path)).status == "denied"


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        ({"allow": ["write(*.txt)"]}, "done"),
        ({"allow": ["write"], "ask": ["write(a.txt)"]}, "awaiting_approval"),
        ({"deny": ["write"], "assume_yes": True}, "denied"),
    ],
)
def test_rules_decide(make, rules, status):
    assert run(make(**rules), WRITE).status == status


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deny": ["wriet(a)"]}, "did you mean 'write'"),
        ({"deny": "write"}, "list of rules"),
        ({"allow": ["write("]}, "is not a rule"),
        ({"store": "mysql://db"}, "a folder, or a URL"),
        ({"store": object()}, "is no store"),
        ({"approver": print}, "review"),
        ({"secrets": {"PIN": "12"}}, "shorter than"),
        ({"secrets": {"KEY": None}}, "KEY"),
    ],
)
def test_a_mistake_in_the_set_up_is_refused(make, options, words):
    with pytest.raises(FluxError, match=words):
        make(**options)


def test_a_mistake_in_a_request_records_nothing(project, make):
    flux = make()
    for source, inputs, options, words in [
        ("flow main\n  raed()", None, {}, "did you mean 'read'"),
        (project.root / "gone.flux", None, {}, "cannot read"),
        (ONE, {"x": 1}, {}, "no input 'x'"),
        (ONE, [1], {}, "a dict"),
        (ONE, None, {"session": "nope"}, "no session 'nope'"),
    ]:
        with pytest.raises(UserError, match=words):
            run(flux, source, inputs, **options)
    assert flux._host.store.runs() == []
    with pytest.raises(UserError, match="not a folder"):
        Flux(project.root / "gone")


def test_parse_minds_only_syntax_and_check_knows_the_operations(project, make):
    flux, file = make(), project.write("a.flux", 'flow main\n  return greet(name: "Ada")')
    assert flux.parse(file).file == str(file)
    assert [problem.at.line for problem in flux.check(file)] == [2]

    @flux.operation
    def greet(name: str) -> str:
        return name

    assert flux.check(file) == []
    assert flux.check("flow main\n  return greet(name: 3)")[0].severity == "error"
    with pytest.raises(UserError):
        flux.parse("flow main\n  return (")


@dataclass
class Point:
    x: int
    y: int


def test_an_operation_takes_and_gives_python_types(make):
    flux = make(allow=["flip"])

    @flux.operation
    async def flip(point: Point) -> Point:
        return Point(point.y, point.x)

    source = "flow main(point: Any)\n  return flip(point)"
    assert run(flux, source, {"point": Point(1, 2)}).result == {"x": 2, "y": 1}


READ = {"effects": ["read"]}


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({}, "awaiting_approval"),
        (READ, "done"),
        (READ | {"risk": "high"}, "awaiting_approval"),
        (READ | {"needs_approval": True}, "awaiting_approval"),
    ],
)
def test_an_operation_asks_unless_it_is_a_low_risk_read(make, claims, status):
    flux, calls = make(), []
    flux.operation(name="ping", **claims)(lambda: calls.append(1))
    assert run(flux, "flow main\n  ping()").status == status
    assert len(calls) == (status == "done")


@pytest.mark.parametrize(
    "name", ["read", "READ", "bash", "len", "retry", "ask_user", "a b", "ping"]
)
def test_an_operation_needs_a_name_of_its_own(make, name):
    flux = make()
    flux.operation(name="ping")(lambda: None)
    with pytest.raises(UserError, match=f"'{name}'"):
        flux.operation(name=name)(lambda: None)


@pytest.mark.parametrize("error", [KeyError("tea"), ToolError("stock", "tea")])
def test_what_an_operation_raises_fails_its_step(make, error):
    flux = make(assume_yes=True)

    @flux.operation
    def stock() -> int:
        raise error

    outcome = run(flux, "flow main\n  stock()")
    assert "tea" in outcome.error
    assert flux.records(outcome.session)[-1].status == "failed"


@pytest.mark.parametrize("expose", [True, False])
def test_a_model_can_call_only_an_exposed_operation(make, expose):
    intent = reply(call("declare_intent", summary="Ping", capabilities=["app"]))
    flux, calls = make(model=ScriptFileModel([intent, reply(call("ping")), "Done."])), []
    flux.operation(name="ping", expose=expose, **READ)(lambda: calls.append(1))
    outcome = asyncio.run(flux.run_turn("Ping"))
    assert (outcome.result, len(calls)) == ("Done.", expose)
    assert asyncio.run(flux.replay(outcome.session)) == outcome
    assert len(calls) == expose


SHOP = """
import asyncio, sys
from flux import Flux

flux = Flux(store="../state", caller=sys.argv[1])

@flux.operation
def refund(order: int) -> str:
    with open("ledger", "a") as ledger:
        ledger.write(f"{order};")
    return "paid"

match sys.argv[1:]:
    case ["clerk"]:
        print(asyncio.run(flux.run_flow("flow main\\n  return refund(7)")).session)
    case ["boss"]:
        (request,) = flux.pending()
        asyncio.run(flux.answer(request.session, approve=True, step=request.step))
        print(request.kind, request.request.actions[0].input, flux.pending())
    case ["worker", session]:
        print(asyncio.run(flux.resume(session)).result)
"""


def test_one_process_parks_a_second_answers_and_a_third_goes_on(project, make):
    session = python(project, SHOP, "clerk")
    assert python(project, SHOP, "boss") == "approval {'order': 7} []"
    assert project.files() == {}
    assert python(project, SHOP, "worker", session) == "paid"
    flux = make(store=project.folder / "state")
    assert [r.by for r in flux.records(session) if isinstance(r, Receipt)] == ["boss"]
    assert asyncio.run(flux.replay(session)).result == "paid"
    assert project.read("ledger") == "7;"


def test_a_refusal_gives_its_reason(project, make):
    flux = make()
    outcome = asyncio.run(flux.resume(run(flux, WRITE).session, approve=False, reason="not today"))
    assert (outcome.status, project.files()) == ("denied", {})
    assert "not today" in outcome.error


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"approve": "no"}, "True or False"),
        ({"approve": True, "value": 1}, "one answer"),
        ({"reason": "why"}, "goes with"),
        ({"resolve": "again"}, "retry"),
        ({"approve": True}, "no pending request fits"),
        ({"value": "3"}, "the answer"),
        ({"value": 3, "run": 2}, "no run 2"),
        ({}, "give an answer"),
    ],
)
def test_a_wrong_answer_leaves_the_run_waiting(make, answer, words):
    flux = make()
    session = run(flux, ASK).session
    with pytest.raises(UserError, match=words):
        asyncio.run(flux.answer(session, **answer))
    assert asyncio.run(flux.resume(session, value=3)).result == 3


def test_an_answer_for_one_of_two_runs_must_name_it(make):
    flux = make()
    session = run(flux, ASK).session
    run(flux, ASK, session=session)
    with pytest.raises(UserError, match="runs 1, 2"):
        asyncio.run(flux.resume(session, value=3))
    assert asyncio.run(flux.resume(session, value=3, run=1)).result == 3
    assert [(found.run, found.kind) for found in flux.pending(session)] == [(2, "question")]


def test_an_answer_is_redacted_by_a_host_that_has_run_nothing(project, make):
    project.write(".env", f"API_KEY={SECRET}")
    session = run(make(store=project.store), 'flow main\n  await "Which?"').session
    asyncio.run(make(store=project.store).answer(session, value=SECRET))
    assert SECRET.encode() not in project.stored_bytes()


def test_a_run_does_not_move_to_another_workspace(project, make):
    session = run(make(store=project.store), WRITE).session
    elsewhere = Flux(project.folder, store=project.store, environ=project.env)
    for method in (elsewhere.resume, elsewhere.answer):
        with pytest.raises(UserError, match="resume it from a host there"):
            asyncio.run(method(session, approve=True))


def test_closing_spares_a_store_that_was_lent(project, make):
    lent, own = make(store=project.store), make(store=project.folder / "state")
    asyncio.run(lent.aclose())
    asyncio.run(own.aclose())
    assert lent.pending() == []
    with pytest.raises(FluxError):
        own.pending()


def test_a_subscriber_that_raises_breaks_neither_the_run_nor_the_others(make, caplog):
    flux, seen = make(), []
    flux.subscribe(lambda item: 1 / 0)
    unsubscribe = flux.subscribe(seen.append)
    outcome = run(flux, ONE)
    unsubscribe()
    unsubscribe()
    run(flux, ONE)
    assert [item.event for item in seen] == flux.records(outcome.session)
    assert {(item.session, item.run) for item in seen} == {(outcome.session, 1)}
    assert (outcome.status, "ZeroDivisionError" in caplog.text) == ("done", True)


def test_a_slow_reader_is_told_what_it_missed(make, monkeypatch):
    monkeypatch.setattr(streams, "BACKLOG", 2)

    async def read_late(flux):
        async with flux.events() as events:
            for _ in range(3):
                await flux.run_flow(ONE)
        await flux.run_flow(ONE)
        return [(type(item.event), item.missed) async for item in events]

    assert asyncio.run(read_late(make())) == [(Opened, 4), (Closed, 0)]


def test_a_store_and_a_reader_serve_a_run_in_another_thread(project, make):
    flux = make(store=project.folder / "state")

    async def follow():
        async with flux.events() as events:
            with ThreadPoolExecutor() as pool:
                pool.submit(run, flux, ONE)
                return [type((await anext(events)).event) for _ in range(2)]

    assert asyncio.run(follow()) == [Opened, Closed]
    assert run(flux, ONE).result == 1
