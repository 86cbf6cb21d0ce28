import base64
from contextlib import closing

import pytest

from flux.envelope.approval import Review
from flux.envelope.settings import Settings
from flux.host.answers import Value
from flux.host.undo import run_to_undo, start_undo
from flux.journal.records import Started
from flux.journal.store import Owned
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.open_store import open_store
from flux.loop.history import History
from flux.services.chat.prompts import proposal_of
from flux.values import MAX_VALUE_BYTES
from tests.support.crashes import Crashing
from tests.support.project import INTENT, call, finish, reply
from tests.support.remote import Server

SECRET = "s3cr3t/value+0123456789"


def flow(*calls):
    return "flow work\n" + "".join(f"  {line}\n" for line in calls)


def change(project, *calls, **options):
    outcome = project.run(flow(*calls), assume_yes=True, **options)
    assert outcome.status == "done", outcome.error
    return outcome.session


def undo(project, session, number=None, **options):
    target = run_to_undo(project.store.runs(session), number)
    return finish(start_undo(project.host(**{"assume_yes": True} | options), target))


EVERY_KIND = (
    'append(path: "a", content: "more\\n")',
    'edit(path: "a", old_string: "one", new_string: "1")',
    'append(path: "a", content: "again\\n")',
    'write(path: "binary", content: "text")',
    'delete(path: "tool")',
    'move(from: "b", to: "c")',
    'append(path: "new/log", content: "x")',
)


def populate(project):
    project.write("a", "one\r\ntwo")
    project.write("b", "bee")
    project.write("binary", bytes(range(256)) * 9)
    project.write("tool", "#!/bin/sh\n").chmod(0o750)
    return project.files()


def test_every_kind_of_change_is_undone_to_the_byte_and_can_be_made_again(project):
    before = populate(project)
    session = change(project, *EVERY_KIND, 'write(path: "c", content: "sea")')
    after = project.files()
    done = project.flux("undo", session, "--yes")
    assert (done.returncode, project.files()) == (0, before), done.stderr
    assert (project.root / "tool").stat().st_mode & 0o777 == 0o750
    again = undo(project, session)
    assert "Nothing to undo" in again.result
    assert "a is already as it was" in again.result
    assert undo(project, session, 2).status == "done"
    assert project.files() == after


@pytest.mark.parametrize("at", range(2 * len(EVERY_KIND)))
def test_a_run_that_crashed_is_undone_and_ended(project, at):
    before = populate(project)
    store = Crashing(project.store, at)
    session = project.run(flow(*EVERY_KIND), assume_yes=True, store=store).session
    acted = project.files() != before
    assert (undo(project, session).status, project.files()) == ("done", before)
    assert (project.store.runs(session)[0].status == "cancelled") == acted


@pytest.mark.parametrize("at", range(16))
def test_an_undo_that_crashed_is_resumed(project, at):
    before = populate(project)
    session = change(project, *EVERY_KIND)
    assert undo(project, session, store=Crashing(project.store, at)).status == "failed"
    assert (project.resume(session, assume_yes=True).status, project.files()) == ("done", before)


def test_many_appends_are_one_truncation_shown_for_approval(project):
    project.write("log", "start\n")
    session = change(project, "repeat 200", '  append(path: "log", content: "line\\n")')
    (request,) = undo(project, session, assume_yes=False).pending
    (action,) = request["actions"]
    assert (action["op"], action["diff"].count("-line")) == ("truncate", 200)
    assert project.resume(session, Review(True, "me")).status == "done"
    assert project.read("log") == "start\n"


def test_changed_and_denied_files_are_refused_and_the_rest_restored(project):
    for name in "abc":
        project.write(name, "old")
    writes = [f'write(path: "{name}", content: "new")' for name in "abc"]
    session = change(project, *writes)
    project.write("a", "mine")
    project.configure('[permissions]\ndeny = ["write(b)"]')
    done = project.flux("undo", session, "--yes")
    assert (done.returncode, project.files()) == (3, {"a": b"mine", "b": b"new", "c": b"old"})
    assert "refused a: it has changed since the run" in done.stderr


def test_a_change_between_two_steps_is_refused_and_an_unconfined_process_listed(project):
    project.write("a", "old")
    source = flow(
        'write(path: "a", content: "1")',
        'proc.run(program: "true")',
        'await go = "Go on?"',
        'write(path: "a", content: "3")',
    )
    allowed = {"allow": ["write", "proc.run"]}
    session = project.run(source, **allowed).session
    project.write("a", "2")
    assert project.resume(session, Value("yes"), **allowed).status == "done"
    outcome = undo(project, session)
    assert "between two steps" in outcome.error
    assert "cannot be undone: proc.run" in outcome.error
    assert project.read("a") == "3"


def test_secrets_are_never_stored_and_come_back_in_every_form(project):
    project.env["OPENAI_API_KEY"] = SECRET
    encoded = base64.b64encode(f"x{SECRET}".encode())
    forms = [SECRET.encode(), encoded[:9] + b"\r\n" + encoded[9:], SECRET.encode("utf-16-le")]
    project.write("keys", b"\xff " + b" ".join(forms) + SECRET.encode() * 2)
    project.write("text", f"key={SECRET}\n[redacted:OPENAI_API_KEY]\n")
    before = project.files()
    session = change(project, 'delete(path: "keys")', 'write(path: "text", content: "")')
    kept = project.records(session, Started)[0].saved[0]
    assert not any(form[4:20] in base64.b64decode(kept.content) for form in forms)
    kept_apart = (project.home / "undo-secrets").rename(project.folder / "elsewhere")
    unknown = undo(project, session, environ={})
    assert "the secret OPENAI_API_KEY" in unknown.error
    assert project.files() == {"text": b""}
    kept_apart.rename(project.home / "undo-secrets")
    assert undo(project, session, assume_yes=False, environ={}).status == "awaiting_approval"
    assert project.resume(session, Review(True, "me"), environ={}).status == "done"
    assert project.files() == before
    assert SECRET.encode() not in project.stored_bytes()


DOTENV = f'API_KEY={SECRET}\nPRIVATE_KEY="first-line-of-it\nsecond-line-of-it"\n'
OVERWRITE = 'write(path: ".env", content: "")'


def kept_secrets(project):
    return [file for file in project.folder.rglob("undo-secrets*/*") if file.suffix]


def test_a_secret_with_no_other_home_comes_back_unshown_and_goes_with_its_session(project):
    project.write(".env", DOTENV)
    session = change(project, OVERWRITE)
    assert {file.stat().st_mode & 0o777 for file in kept_secrets(project)} == {0o600}
    asked = project.flux("undo", session)
    assert "+API_KEY=[redacted:API_KEY]" in asked.stderr + project.flux("approvals").stdout
    assert project.flux("resume", session, "--approve").returncode == 0
    assert project.read(".env") == DOTENV
    for secret in (SECRET, "second-line"):
        assert secret.encode() not in project.stored_bytes()
    project.flux("sessions", "prune", "--older-than", "0", "--dry-run")
    assert kept_secrets(project)
    project.flux("sessions", "prune", "--older-than", "0")
    assert not kept_secrets(project)


@pytest.mark.parametrize("kind", ["memory", "postgres"])
def test_every_store_keeps_secrets_for_undo(project, kind, request):
    store = MemoryStore() if kind == "memory" else open_store(request.getfixturevalue("database"))
    project.write(".env", DOTENV)
    session = change(project, OVERWRITE, store=store)
    assert bool(kept_secrets(project)) == (kind == "postgres")
    finish(start_undo(project.host(store=store, assume_yes=True), store.runs(session)[0]))
    assert project.read(".env") == DOTENV
    if kind == "postgres":
        store.prune(2**62)
        project.host(store=store)
    assert not kept_secrets(project)
    store.close()


def test_secrets_beside_a_store_in_the_workspace_are_out_of_reach(project):
    project.write(".env", DOTENV)
    with closing(open_store(project.root / "store")) as store:
        change(project, OVERWRITE, store=store, system=None)
        path = kept_secrets(project)[0].relative_to(project.root)
        outcome = project.run(flow(f'read("{path}")'), store=store, system=None)
    assert outcome.status == "denied"


def test_nothing_is_overwritten_if_its_secrets_cannot_be_kept(project):
    project.write(".env", DOTENV)
    (project.home / "undo-secrets").touch()
    assert "what undo needs cannot be kept" in project.run(flow(OVERWRITE), assume_yes=True).error
    assert project.read(".env") == DOTENV


def test_an_approval_says_what_cannot_be_undone(project):
    class Approver:
        async def review(self, request):
            self.request = request

    with project.write("large", "").open("wb") as file:
        file.truncate(MAX_VALUE_BYTES + 1)
    project.write(".env", DOTENV)
    calls = (
        call("delete", path="large"),
        call("write", path=".env", content=""),
        call("proc.run", program="true"),
        call("op.register", source="op one\n  return 1\n", scope="project"),
    )
    project.turn(INTENT, reply(*calls), approver=(approver := Approver()))
    reasons = approver.request.cannot_undo
    assert (list(reasons), "too large" in reasons[0]) == ([0, 2], True)
    assert project.flux("approvals").stdout.count("This cannot be undone") == 2
    (request,) = project.json("approvals")
    assert ["cannot_undo" in action for action in request["actions"]] == [True, False, True, False]
    notes = [action.note for action in proposal_of(approver.request, None, Settings()).actions]
    assert ["cannot be undone" in note for note in notes] == [True, False, True, False]


def test_large_files_are_truncated_moved_back_or_listed(project, monkeypatch):
    size = (limit := 2 << 20) + 1
    for module in ("system.dry_run", "system.files", "envelope.undo_snapshots"):
        monkeypatch.setattr(f"flux.{module}.MAX_VALUE_BYTES", limit)
    for name in ("log", "moved", "grown"):
        with project.write(name, "").open("wb") as file:
            file.truncate(size)
    session = change(
        project,
        'append(path: "log", content: "x")',
        'move(from: "moved", to: "there")',
        'move(from: "grown", to: "kept")',
        'append(path: "kept", content: "x")',
    )
    assert "refused grown: it was too large to keep" in undo(project, session).error
    sizes = {file.name: file.stat().st_size for file in project.root.iterdir()}
    assert sizes == {"log": size, "moved": size, "kept": size + 1}


def test_a_live_run_is_refused_and_no_flow_can_undo(project):
    host = project.host()
    live = host.start_flow(host.load(flow("undo_run(run: 1)"), "test.flux"), {})
    with pytest.raises(Owned):
        undo(project, live.journal.session)
    assert "only `flux undo`" in finish(live).error


def test_the_next_turn_is_told(project):
    write = reply(call("write", path="a", content="new"))
    session = project.turn(INTENT, write, {"text": "Done"}, assume_yes=True).session
    undo(project, session)
    run = project.host().start_turn("Next", session=session, model="mock")
    told = History(run.journal).messages("")[-1].content
    run.journal.release()
    assert "removed a" in told
    assert told.endswith("Next")


def test_a_remote_run_is_undone_there(project):
    with Server(project.folder / "far") as server:
        (server.root / "a").write_text("one")
        (server.root / "log").write_text("start")
        (server.root / ".env").write_text(DOTENV)
        project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
        file = project.flow_file(
            flow('delete(path: "a")', 'append(path: "log", content: "x")', OVERWRITE)
        )
        far = ("--remote", server.url, "--remote-ca", str(server.ca))
        session = project.json("flow", "run", file, "--yes", *far)["session"]
        assert project.json("undo", session, "--yes")["status"] == "done"
        assert [(server.root / name).read_text() for name in ("a", "log")] == ["one", "start"]
        assert (server.root / ".env").read_text() == DOTENV
