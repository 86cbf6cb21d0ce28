import pexpect
import pytest

from tests.support.project import FLUX, INTENT, call, reply
from tests.support.providers import StandIn

EDIT = reply(call("edit", path="a.py", old_string="1", new_string="2"))


def on_terminal(project, *args):
    return pexpect.spawn(
        FLUX[0], [*FLUX[1:], *args], cwd=project.root, env=project.env, encoding="utf-8"
    )


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    terminal.close()
    return terminal.exitstatus


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
@pytest.mark.parametrize(("answer", "text"), [("y", "x = 2\n"), ("a", "x = 2\n"), ("", "x = 1\n")])
def test_an_edit_shows_its_diff_and_takes_an_answer(project, wire, answer, text):
    project.write("a.py", "x = 1\n")
    with StandIn(wire, [INTENT, EDIT, "That is all"]) as api:
        project.env |= api.env
        terminal = on_terminal(project, "run", "-m", api.model, "Fix it")
        terminal.expect_exact("[y/a/N]")
        assert all(words in terminal.before for words in ("-x = 1", "+x = 2", "write(a.py)"))
        terminal.sendline(answer)
        assert exit_code(terminal) == 0
    assert terminal.before.count("That is all") == 1
    assert project.read("a.py") == text
    saved = project.json("policy", "explain", "edit", "a.py")["decision"] == "allow"
    assert saved == (answer == "a")


def test_always_keeps_the_users_file_and_holds_for_this_workspace_only(project):
    project.configure('# mine\n[permissions]\ndeny = ["delete"]  # never\n')
    flow = project.flow_file('flow f\n  repeat 2\n    append(path: "[a]*", content: "x")')
    terminal = on_terminal(project, "flow", "run", flow)
    terminal.expect_exact("[y/a/N]")
    terminal.sendline("a")
    assert (exit_code(terminal), project.read("[a]*")) == (0, "xx")
    assert (project.home / "config.toml").read_text().count("#") == 2
    assert project.json("policy", "explain", "write", "a1")["decision"] == "ask"
    elsewhere = project.flux("policy", "explain", "write", "[a]*", cwd=project.folder)
    assert elsewhere.stdout.startswith("ask")


def test_always_is_not_offered_where_it_would_not_take_effect(project):
    project.configure('permissions.ask = ["write(a)"]')
    flow = project.flow_file('flow f\n  write(path: "a", content: "")')
    terminal = on_terminal(project, "flow", "run", flow)
    terminal.expect_exact("[y/N]")
    terminal.sendline("n")
    assert exit_code(terminal) == 3


def test_ctrl_c_at_the_prompt_cancels_the_run(project):
    flow = project.flow_file('flow f\n  write(path: "a", content: "")')
    terminal = on_terminal(project, "flow", "run", flow)
    terminal.expect_exact("Approve?")
    terminal.sendintr()
    assert (exit_code(terminal), project.files()) == (130, {})
    assert project.json("sessions")[0]["status"] == "cancelled"


def test_text_from_a_model_or_a_file_never_controls_the_terminal(project):
    project.env["NO_COLOR"] = "1"
    project.write("a", "\x1b]0;owned\x07\n")
    write = reply(call("write", path="a", content="\x1b[2J\rhidden\u202e\x9b"))
    terminal = on_terminal(project, "run", "-m", project.script(INTENT, write, "\x1b[31m!"), "Go")
    terminal.sendline("y")
    assert exit_code(terminal) == 0
    assert not set(terminal.before.replace("\r\n", "")) & set("\x1b\x07\r\u202e\x9b")
    assert "\\x1b[2J" in terminal.before
