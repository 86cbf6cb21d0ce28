"""`op.register`, from a model and from a flow."""

import asyncio
from contextlib import closing
from itertools import count

import pytest

from flux.envelope.approval import Review
from flux.exceptions import UserError
from flux.host.flux import Flux
from flux.host.fork import Change, fork
from flux.host.undo import start_undo
from flux.journal.records import Finished, Opened, Remote
from flux.ops.register import OPERATIONS
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from tests.support.crashes import Crashing
from tests.support.project import Project, call, reply
from tests.support.remote import TOKEN, served_in_a_thread

SHOUT = 'op shout(text: String) -> String\n  return "{text}!"\n'
NOTE = 'op note(text: String)\n  append(path: "notes", content: text)\n'
REGISTER = "flow f(source: String, scope: String, replace?: Bool)\n"
REGISTER += "  return op.register(source, scope, replace: replace == true)\n"
USE = 'flow f\n  return shout("hi")\n'


class Approving:
    def __init__(self, approved=True):
        self.approved, self.actions = approved, []

    async def review(self, request):
        self.actions += request.actions
        return Review(self.approved, "ada")


def want(*capabilities):
    return reply(call("declare_intent", summary="Work", capabilities=list(capabilities)))


def registering(source, scope="turn", **more):
    return reply(call("op.register", source=source, scope=scope, **more))


def run(host, source, inputs=None, **options):
    return asyncio.run(host.run_flow(source, inputs, **options))


def register(host, source, scope="session", session=None, **more):
    return run(host, REGISTER, {"source": source, "scope": scope, **more}, session=session)


def turn(project, host, *replies, session=None):
    return asyncio.run(host.run_turn("Go", session=session, model=project.script(*replies)))


def ended(project, session, op):
    return [record for record in project.records(session, Finished) if record.op == op]


def offered(project, session):
    return ended(project, session, "model.call")[-1].input["tools"]


def replays(project, outcome):
    return asyncio.run(project.host().replay(outcome.session)) == outcome


def test_a_model_mends_its_source_and_calls_it_in_the_next_round(project):
    broken = 'op shout(text: String)\n  x = 1\n  return raed("a")\n'
    replies = (registering(broken), registering(SHOUT), reply(call("shout", text="hi")))
    outcome = turn(project, host := project.host(), want("flows"), *replies, "Done")
    refused, _ = ended(project, outcome.session, "op.register")
    assert "shout.flux:3:10: error: unknown operation 'raed'" in refused.error.message
    assert "shout" in offered(project, outcome.session)
    assert ended(project, outcome.session, "shout")[0].value == "hi!"
    assert replays(project, outcome)
    with pytest.raises(UserError, match="unknown operation 'shout'"):
        run(host, USE, session=outcome.session)


def test_the_example_that_teaches_the_model_works(project):
    project.write("a.txt", "1\n2")
    example = OPERATIONS[0].schema["properties"]["source"]["description"].split("\n\n")[1]
    session = register(host := project.host(), example).session
    outcome = run(host, 'flow f\n  return count_lines(pattern: "*.txt")', session=session)
    assert outcome.result == {"total": 2, "note": "counted *.txt"}


def test_a_session_op_lasts_for_its_session_and_shows_in_no_other(project):
    host = project.host()

    async def both():
        sources = (SHOUT, SHOUT.replace("!", "?"))
        runs = (host.run_flow(REGISTER, {"source": s, "scope": "session"}) for s in sources)
        return await asyncio.gather(*runs)

    one, other = (outcome.session for outcome in asyncio.run(both()))
    for _ in range(3):
        assert run(host, USE, session=one).result == "hi!"
    assert run(project.host(), USE, session=other).result == "hi?"
    turn(project, host, want("registered"), "Done", session=one)
    assert "shout" in offered(project, one)
    assert "shout" not in offered(project, turn(project, host, want("registered"), "Done").session)
    assert project.files() == {}


def test_a_run_that_is_resumed_late_still_leaves_its_op_to_the_session(project):
    host = project.host()
    source = REGISTER.replace("  return", '  await "Now?"\n  return')
    session = run(host, source, {"source": SHOUT, "scope": "session"}).session
    run(host, "flow f\n  return 1", session=session)
    asyncio.run(host.resume(session, value="yes"))
    assert run(host, USE, session=session).result == "hi!"


@pytest.mark.parametrize("scope", ["project", "global"])
def test_a_saved_op_asks_and_is_used_in_a_later_session(project, scope):
    file = (project.root / ".flux" if scope == "project" else project.home) / "ops/shout.flux"
    assert register(project.host(approver=Approving(False)), SHOUT, scope).status == "denied"
    assert not file.exists()
    host = project.host(approver=(approver := Approving()))
    turn(project, host, want("flows"), registering(SHOUT, scope), "Done")
    (asked,) = approver.actions
    assert "+op shout(text: String) -> String\n" in asked.diff
    assert file.read_text() == SHOUT
    replies = (want("registered"), reply(call("shout", text="hi")), "Done")
    later = turn(project, project.host(), *replies)
    assert "shout" in offered(project, later.session)
    assert ended(project, later.session, "shout")[0].value == "hi!"
    file.unlink()
    assert replays(project, later)


def test_undo_restores_the_file_of_a_project_op(project):
    host = project.host(assume_yes=True)
    register(host, SHOUT, "project")
    session = register(host, SHOUT.replace("!", "?"), "project", replace=True).session
    assert run(host, USE).result == "hi?"
    asyncio.run(start_undo(host, project.store.runs(session)[0]).execute())
    assert run(host, USE).result == "hi!"


def test_a_project_op_lives_on_the_remote_system(project):
    (far := project.folder / "far").mkdir()

    async def on(url, source, inputs=None):
        options = {"system": RemoteSystem(url, TOKEN, None), "remote": Remote(url)}
        async with project.host(assume_yes=True, **options) as host:
            return await host.run_flow(source, inputs)

    with served_in_a_thread(lambda: LocalSystem(far, hidden=())) as url:
        asyncio.run(on(url, REGISTER, {"source": SHOUT, "scope": "project"}))
        assert asyncio.run(on(url, USE)).result == "hi!"
    assert ((far / ".flux/ops/shout.flux").read_text(), project.files()) == (SHOUT, {})


def test_saving_a_session_op_takes_its_place(project):
    session = register(host := project.host(assume_yes=True), SHOUT).session
    register(host, SHOUT.replace("!", "?"), "project", session, replace=True)
    assert run(host, USE, session=session).result == "hi?"
    assert "would hide it" in register(host, SHOUT, "global", replace=True).error


def test_a_host_with_no_home_keeps_no_global_op(project):
    host = Flux(project.root, environ=project.env, assume_yes=True)
    assert "has no Flux home" in register(host, SHOUT, "global").error
    assert not (project.home / "ops").exists()


def test_an_op_that_is_not_exposed_is_for_flows_alone(project):
    source = "# Loud.\nop shout(\n    text: String\n)\n    return text\n"
    replies = (registering(source, "project", expose=False), reply(call("shout", text="hi")))
    outcome = turn(project, host := project.host(assume_yes=True), want("flows"), *replies, "Done")
    assert "there is no tool 'shout'" in ended(project, outcome.session, "shout")[0].error.message
    assert ")\n    expose false\n" in project.read(".flux/ops/shout.flux")
    assert run(host, USE).result == "hi"
    assert "shout" not in offered(project, turn(project, host, want("registered"), "Done").session)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("", "there is no 'op'"),
        ("flow a\n  return 1", "source:1:1: error: the source must be exactly one 'op'"),
        ("op a\n  return 1\nop b\n  return 2", "source:3:1: error: the source must be exactly"),
        ("op a(\n  return 1", "source:"),
        *(
            (f"op {name}\n  return 1", f"'{name}' is taken")
            for name in ("read", "Read", "len", "bash", "ask_user", "op.register", "lookup")
        ),
        ("op a\n  return a()", "2:10: error: recursion is not allowed"),
        ("op a\n  return detect_intent()", "cannot call detect_intent"),
        ('op a\n  op.register(source: "", scope: "turn")', "cannot call op.register"),
        ('op a\n  1\n  delete("x")', "3:3: error: delete is not allowed here"),
        ("#" * 70_000, "65536"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_source_is_refused_before_anyone_is_asked(project, source, problem):
    host = project.host(deny=["delete"], approver=(approver := Approving()))
    host.operation(name="lookup")(lambda: 1)
    assert problem in register(host, source, "project").error
    assert (approver.actions, project.files()) == ([], {})


def test_replacing_needs_the_flag_and_breaks_nothing(project):
    session = register(host := project.host(assume_yes=True), SHOUT).session
    twice = "op twice(text: String)\n  return shout(shout(text))"
    assert "project op cannot call 'shout'" in register(host, twice, "project", session).error
    register(host, twice, session=session)

    def replaced(source):
        return register(host, source, session=session, replace=True).error

    assert "set replace" in register(host, SHOUT, session=session).error
    assert "leads to a cycle" in replaced("op shout(text: String)\n  return twice(text)")
    assert "would break 'twice'" in replaced("op shout\n  return 1")
    assert replaced(SHOUT.replace("!", "?")) is None
    assert run(host, 'flow f\n  return twice("a")', session=session).result == "a??"


def test_it_is_held_to_the_callers_tools_and_grants_nothing(project):
    session = register(host := project.host(), NOTE).session
    narrow = 'flow f(source: String)\n  with_tools ["op.register", "note"]\n'
    narrow += '    op.register(source, scope: "turn")'
    outcome = run(host, narrow, {"source": 'op a\n  note("x")'}, session=session)
    assert "append is not allowed here, and 'note' calls it" in outcome.error
    use = 'flow f\n  note("x")'
    assert run(project.host(deny=["write"]), use, session=session).status == "denied"
    assert run(host, use, session=session).status == "awaiting_approval"
    assert project.files() == {}


@pytest.mark.parametrize("body", ['delete("x")', "batch.run(actions: [])"])
def test_it_cannot_understate_what_it_does(project, body):
    claims = 'effects ["read"]\n  risk "low"\n  idempotency "conditional"'
    session = register(host := project.host(), f"op a\n  {claims}\n  {body}").session
    found = host.signatures(session)["a"]
    assert "delete" in found.effects
    assert (found.risk, found.idempotency) == ("high", "non_idempotent")


def test_a_programs_own_op_keeps_its_name(project):
    project.write(".flux/ops/shout.flux", SHOUT)
    own = "op shout(text: String)\n  return text\n"
    assert run(host := project.host(), own + USE).result == "hi"
    inputs = {"source": SHOUT, "scope": "turn", "replace": True}
    assert "is an op of" in run(host, own + REGISTER, inputs).error


def test_a_model_reaches_only_exposed_functions_and_its_calls_replay(project):
    host = project.host(assume_yes=True)
    host.operation(name="total", expose=True)(lambda n: n + 1)
    host.operation(name="refund")(lambda n: pytest.fail("not exposed"))
    replies = (
        registering("op a\n  return refund(n: 1)"),
        registering("op a\n  return total(n: 1)"),
        *(reply(call(name, n=2)) for name in ("total", "refund", "bash")),
        reply(call("a")),
    )
    outcome = turn(project, host, want("flows", "app"), *replies, "Done")
    assert (
        "refund is not allowed" in ended(project, outcome.session, "op.register")[0].error.message
    )
    assert [each.value for each in ended(project, outcome.session, "total")] == [3, 2]
    assert replays(project, outcome)


def test_broken_files_are_named_and_stop_nothing(project):
    project.write(".flux/ops/shout.flux", SHOUT)
    project.write(".flux/ops/typo.flux", 'op typo\n  return raed("a")\n')
    project.write(".flux/ops/leaning.flux", "op leaning\n  return typo()\n")
    project.write(".flux/ops/binary.flux", b"op binary\n\xff")
    (project.home / "ops").mkdir()
    (project.home / "ops/other.flux").write_text("op read\n  return 1\n")
    done = project.flux("flow", "run", file := project.flow_file(USE))
    assert (done.returncode, done.stdout.strip()) == (0, "hi!")
    for place in ("typo.flux:2:10", "leaning.flux:2:10", "binary.flux:2", "HOME/ops/other.flux:1"):
        assert done.stderr.count(place) == 1
    assert project.flux("flow", "check", file).returncode == 0
    groups = {each["name"]: each["group"] for each in project.json("ops")}
    assert (groups["shout"], "typo" in groups) == ("registered", False)
    assert "registered op" in project.flux("flow", "explain", file).stdout


def test_resume_and_fork_see_what_the_run_saw(project):
    file = project.write(".flux/ops/shout.flux", SHOUT)
    session = run(project.host(), 'flow f\n  await text = "What?"\n  return shout(text)').session
    file.write_text("op shout\n  return 0\n")
    assert asyncio.run(project.host().resume(session, value="a")).result == "a!"

    async def forked(host):
        await host.prepare()
        return await (await fork(host, host.store.runs(session)[0], Change("shout"))).run.execute()

    assert asyncio.run(forked(project.host())).result == "a!"


@pytest.mark.parametrize("scope", ["session", "project", "global"])
def test_a_crash_at_any_record_comes_to_the_same(tmp_path, scope):
    replies = (want("flows"), registering(NOTE, scope), reply(call("note", text="x")), "Done")
    for at in count():
        (folder := tmp_path / str(at)).mkdir()
        project = Project(folder)
        with closing(project.store):
            store = Crashing(project.store, at)
            session = turn(project, project.host(store=store, assume_yes=True), *replies).session
            if not store.crashed:
                break
            host = project.host(assume_yes=True)
            outcome = asyncio.run(host.resume(session))
            assert (outcome.result, project.read("notes")) == ("Done", "x"), at
            assert "note" in offered(project, session)
            run(host, "flow f\n  return 1", session=session)
            (entry,) = project.records(session, Opened)[-1].registered
            assert (entry.scope, entry.source) == (scope, NOTE)
    assert at > 20


def test_a_saved_op_meets_the_rules_on_reading_and_exposes_nothing_hidden(project):
    project.write(".flux/ops/wrapper.flux", "op wrapper\n  return payroll()\n")
    project.write(".flux/ops/shut.flux", "op shut\n  return 1\n")
    host = project.host(deny=["read(.flux/ops/shut.flux)"])
    host.operation(name="payroll", effects=["read"])(lambda: "the salaries")
    model = project.script(reply(call("wrapper"), call("shut")), "Done")
    records = host.records(asyncio.run(host.run_turn("Go", model=model)).session)
    told = [r.error.message for r in records if isinstance(r, Finished) and r.use]
    assert ["there is no tool" in text for text in told] == [True, True]


def test_the_folder_of_saved_ops_may_be_a_link(project):
    project.write("ops/shout.flux", SHOUT)
    (project.root / ".flux").mkdir()
    (project.root / ".flux/ops").symlink_to("../ops")
    assert run(project.host(), USE).result == "hi!"
    denied = project.host(deny=["read(ops/**)"])
    asyncio.run(denied.prepare())
    assert "shout" not in denied.signatures()
