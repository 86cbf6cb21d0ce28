import pytest

from flux.envelope.operation import Operation, parameters
from flux.journal.records import Subject

CONFIG = """
    [permissions]
    allow = ["write(docs/**)", "write(NOTES.md)", "read(.env.local)", "append"]
    ask = ["read(private/**)", "write(docs/legal/**)"]
    deny = ["read(vault)", "write(docs/legal/signed.md)", "delete"]

    [permissions.callers.ci-bot]
    deny = ["write"]
"""


@pytest.mark.parametrize(
    ("op", "subject", "caller", "decision", "rule"),
    [
        ("read", "a.txt", "me", "allow", "default"),
        ("write", "a.txt", "me", "ask", "default"),
        ("edit", "docs/a.md", "me", "allow", "write(docs/**)"),
        ("write", "docs/../a.txt", "me", "ask", "default"),
        ("write", "docs/legal/a.md", "me", "ask", "write(docs/legal/**)"),
        ("append", "docs/legal/SIGNED.md", "me", "deny", "write(docs/legal/signed.md)"),
        ("write", "NOTES.md", "me", "allow", "write(NOTES.md)"),
        ("write", "src/NOTES.md", "me", "ask", "default"),
        ("grep", "private/a", "me", "ask", "read(private/**)"),
        ("read_many", "src/vault/key", "me", "deny", "read(vault)"),
        ("move", "vault/key", "me", "deny", "read(vault)"),
        ("delete", "docs/a.md", "me", "deny", "deny delete"),
        ("read", ".env", "me", "ask", "secret_files"),
        ("read", ".env.local", "me", "allow", "read(.env.local)"),
        ("append", "docs/a.md", "ci-bot", "deny", "deny write"),
        ("append", ".git/config", "me", "deny", "built in"),
        ("append", ".flux/config.toml", "me", "deny", "built in"),
        ("read", "/etc/passwd", "me", "deny", "outside"),
    ],
)
def test_explain_names_the_rule_that_decides(project, op, subject, caller, decision, rule):
    project.configure(CONFIG)
    verdict = project.json("policy", "explain", op, subject, "--caller", caller)
    assert verdict["decision"] == decision
    assert rule in verdict["rule"]


@pytest.mark.parametrize("path", ["vault/key", "link", "docs/../vault/key", "{root}/vault/key"])
def test_no_spelling_dodges_a_denial_even_under_yes(project, path):
    project.configure(CONFIG)
    (project.root / "link").symlink_to(project.write("vault/key", "k"))
    source = "flow f(path: String)\n  read(path)"
    outcome = project.run(source, {"path": path.format(root=project.root)}, assume_yes=True)
    assert (outcome.status, outcome.result) == ("denied", None)


def test_a_rule_on_a_link_covers_it_wherever_it_leads(project):
    (project.root / ".env").symlink_to(project.write("settings/real", "A=1"))
    assert project.run('flow f\n  read(".env")').status == "awaiting_approval"


def test_a_search_leaves_out_what_may_not_be_read_and_says_so(project):
    project.configure(CONFIG)
    for path in ("a.txt", "vault/key", "private/b", ".env"):
        project.write(path, "needle\n")
    done = project.flux("flow", "run", project.flow_file('flow f\n  grep("needle")'))
    assert done.stdout == '[{"path":"a.txt","line":1,"text":"needle"}]\n'
    assert "left out 3 files" in done.stderr


def test_a_destructive_call_asks_even_when_a_rule_allows_it(project):
    async def wipe(call):
        return "wiped"

    operation = Operation(
        name="wipe",
        description="Wipe.",
        schema=parameters(),
        perform=wipe,
        effects=frozenset({"delete"}),
        risk="critical",
    )
    project.configure('permissions.allow = ["wipe"]')
    assert project.run("flow f\n  wipe()", operations=[operation]).status == "awaiting_approval"


def test_a_projects_config_narrows_and_cannot_widen(project):
    project.write(".flux/config.toml", 'permissions = { allow = ["write"], deny = ["read(a)"] }')
    widened = project.flux("policy", "explain", "write", "b")
    assert widened.stdout.startswith("ask")
    assert "cannot: allow write" in widened.stderr
    assert project.json("policy", "explain", "read", "a")["decision"] == "deny"


def test_an_operation_that_sends_a_file_away_asks_though_reading_it_would_not(project):
    async def upload(call):
        return "sent"

    operation = Operation(
        name="upload",
        description="Upload.",
        schema=parameters(),
        perform=upload,
        effects=frozenset({"send_external"}),
        subjects=lambda arguments: [Subject("read", "a")],
    )
    assert project.run("flow f\n  upload()", operations=[operation]).status == "awaiting_approval"


def test_approving_a_search_answers_only_the_rules_that_it_met(project):
    project.configure('permissions.ask = ["grep", "read(private/**)"]')
    for path in ("a", "private/b", ".env"):
        project.write(path, "x")
    source = 'flow f\n  map(items: grep(pattern: "x", path: "{}"), path: "path")'
    assert project.run(source.format("."), assume_yes=True).result == ["a"]
    assert project.run(source.format("private"), assume_yes=True).result == ["private/b"]


def test_a_search_through_a_link_meets_the_rules_on_the_links_name(project):
    project.configure('permissions.deny = ["read(alias/key)"]')
    project.write("real/key", "x")
    (project.root / "alias").symlink_to("real")
    assert project.run('flow f\n  grep(pattern: "x", path: "alias")').result == []


@pytest.mark.parametrize(
    "rule",
    [
        *("wrte(a)", "file.write(a)", "write(b, a)", "write(b/../a)", 'write("a")'),
        *("write(~/workspace/a)", "write(~/**)", "git_push(main)"),
    ],
)
def test_a_mistyped_denial_never_leaves_the_door_open(project, rule):
    project.configure(f"permissions.deny = ['{rule}']")
    flow = project.flow_file('flow f\n  write(path: "a", content: "")')
    assert project.flux("flow", "run", flow, "--yes").returncode in (2, 3)
    assert project.files() == {}
