import pytest

from flux.settings.config import load_config

WIDE = """
model = "mock"
enable_shell = true
permissions.allow = ["write"]
process.env = ["DATABASE_URL"]
sandbox = { network = true, writable = ["~"] }
private_net.web = ["10.0.0.0/8"]
web.secrets.TOKEN = ["example.test"]
"""


def test_nothing_that_widens_counts_until_it_is_trusted_or_after_the_file_changes(project):
    def config():
        return load_config(project.home, project.root)

    def granted(config):
        return config.settings, config.model, config.enable_shell, config.policy.rules

    nothing = granted(config())
    project.write(".flux/config.toml", WIDE)
    assert (granted(config()), len(config().untrusted)) == (nothing, 8)
    assert project.flux("trust").returncode == 2
    shown = project.flux("trust", "--yes").stderr
    assert all(
        words in shown for words in ("allow write", "10.0.0.0/8", "send TOKEN to example.test")
    )
    assert all(mine != none for mine, none in zip(granted(config()), nothing, strict=True))
    assert config().settings.web_secrets == {"TOKEN": ("example.test",)}
    project.write(".flux/config.toml", WIDE + "# changed\n")
    assert granted(config()) == nothing


def test_trust_is_for_one_workspace_and_can_be_revoked(project):
    project.write(".flux/config.toml", WIDE)
    copy = project.write("copy/.flux/config.toml", WIDE).parent.parent
    project.flux("trust", "--yes")
    assert project.json("policy", "explain", "write", "a")["decision"] == "allow"
    assert "flux trust" in project.flux("policy", "explain", "write", "a", cwd=copy).stderr
    project.flux("trust", "--revoke")
    assert project.json("policy", "explain", "write", "a")["decision"] == "ask"


def test_a_project_narrows_without_trust(project):
    project.configure("enable_shell = true\nsandbox.network = true")
    project.write(
        ".flux/config.toml", "enable_shell = false\nsandbox = {always = true, network = false}"
    )
    config = load_config(project.home, project.root)
    assert (config.enable_shell, config.settings.sandbox.network) == (False, False)
    assert (config.settings.always_sandbox, config.untrusted) == (True, ())


@pytest.mark.parametrize(
    ("op", "subject", "decision"),
    [
        ("proc.run", "git status --short", "allow"),
        ("proc.run", "./git status", "ask"),
        ("proc.run", "git -c x=y status", "ask"),
        ("proc.start", "/usr/bin/git -C . push", "deny"),
        ("bash", "git status", "allow"),
        ("bash", "git status; id", "ask"),
        ("bash", "git status $(id)", "ask"),
        ("bash", "git status > out", "ask"),
        ("bash", "true && git push", "deny"),
        ("npm", "test --watch", "allow"),
        ("npm", "install", "ask"),
        ("web.fetch", "Docs.Example.", "allow"),
        ("http.request", "docs.example", "ask"),
        ("http.request", "https://user@a.Internal.example:8443/x", "deny"),
        ("web.fetch", "bücher.example", "deny"),
    ],
)
def test_rules_on_commands_and_hosts(project, op, subject, decision):
    project.configure("""
        enable_shell = true
        [permissions]
        allow = ["proc.run(git status)", "npm(test)", "web.fetch(docs.example)"]
        deny = ["proc.run(git push)", "web.fetch(*.internal.example)", "web.fetch(bücher.example)"]
    """)
    assert project.json("policy", "explain", op, subject)["decision"] == decision


@pytest.mark.parametrize(
    "toml",
    [
        'permissions.deny = ["web.fetch(https://a.example/)"]',
        'private_net.web = ["wiki:8080"]',
        'web.secrets.TOKEN = ["*"]',
    ],
)
def test_a_host_that_could_match_nothing_is_an_error(project, toml):
    project.configure(toml)
    done = project.flux("ops")
    assert (done.returncode, "no scheme" in done.stderr) == (2, True)


def test_bash_is_off_until_it_is_enabled(project):
    done = project.flux("flow", "run", project.flow_file('flow f\n  bash("true")'), "--yes")
    assert (done.returncode, "enable_shell" in done.stderr) == (2, True)


def test_doctor_names_what_is_missing_and_the_fix(project):
    project.env["PATH"] = str(project.folder / "nothing")
    project.write(".flux/config.toml", WIDE)
    done = project.flux("doctor")
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("bubblewrap", "flux trust", "git is not"))
