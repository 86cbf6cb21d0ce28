"""The REPL, on a real terminal."""

import re
import signal
import termios

import pexpect

from flux.envelope.modes import mode_set_by
from flux.journal.records import Opened, Receipt
from flux.services.chat.view import Reply
from flux.settings.saved_modes import SavedMode
from flux.surfaces.repl.page import Page
from tests.support.project import FLUX, INTENT, call, reply
from tests.support.sandbox import needs_sandbox


def start(project, *args, columns=80, **environ):
    program, *rest = FLUX
    child = pexpect.spawn(
        program,
        [*rest, *args],
        cwd=project.root,
        env=project.env | {"TERM": "xterm"} | environ,
        encoding="utf-8",
        dimensions=(24, columns),
        timeout=30,
    )
    child.expect_exact("\x1b[?2004h")
    return child


def test_keys_typed_ahead_answer_no_approval(project):
    write = reply(call("write", path="a.txt", content="new\n"))
    child = start(project, "-m", project.script(INTENT, write, "Left it."), NO_COLOR="1")
    child.send("Go\ry\ry")
    child.expect_exact("Approve?")
    assert "+new" in child.before and not re.search(r"\x1b\[[0-9;]*3[0-9]m", child.before)
    child.send("/diff\r")
    child.expect_exact("No file differs")
    child.send("/model\r")
    child.expect_exact("must wait")
    child.send("n too soon\r")
    child.expect_exact("Left it.")
    child.expect_exact("The model is")
    child.send("\x15\x04")
    child.expect(r"flux --session (\w+)")
    assert child.wait() == 0
    (receipt,) = project.records(child.match[1], Receipt)
    assert (receipt.approved, receipt.reason) == (False, "too soon")


def test_a_huge_paste_arrives_whole_and_a_signal_restores_a_narrow_terminal(project):
    pasted = "a line\r" * 20_000 + "the end"
    child = start(project, "-m", project.script("Read."), columns=20)
    child.send(f"\x1b[200~{pasted}\x1b[201~\x1b\rmore\r")
    child.expect_exact("Read.")
    child.setwinsize(5, 8)
    child.kill(signal.SIGTERM)
    child.expect_exact("\x1b[?2004l")
    child.expect(r"flux --session (\w+)")
    assert termios.tcgetattr(child.child_fd)[3] & termios.ICANON
    assert child.wait() == 128 + signal.SIGTERM
    (opened,) = project.records(child.match[1], Opened)
    assert opened.title == pasted.replace("\r", "\n") + "\nmore"


@needs_sandbox
def test_auto_is_offered_and_shift_tab_reaches_a_turn_that_waits_for_approval(project):
    write = reply(call("write", path="a.txt", content="new\n"))
    child = start(project, "-m", project.script(INTENT, write, "Left it."), NO_COLOR="1")
    child.expect_exact("or just type your message")
    child.send("Go\ry\r")  # As a terminal without bracketed paste sends two lines.
    child.expect_exact("Approve?")
    child.send("\x1b[Z\x1b[Z")
    child.send("y\r")
    child.expect_exact("Left it.")
    child.kill(signal.SIGTERM)
    child.expect(r"flux --session (\w+)")
    child.wait()
    assert project.files() == {}
    records = project.store.records(child.match[1], 1)
    assert [*filter(None, map(mode_set_by, records))] == ["ask", "plan"]
    assert SavedMode(project.home, project.root).read() is None


def test_without_a_terminal_it_says_what_to_use(project):
    done = project.flux("-m", "mock")
    assert done.returncode == 2 and "flux run" in done.stderr


def test_underscores_make_no_emphasis():
    page = Page()
    page.show(Reply("key", "See src/pkg/__init__.py and _this_.", True))
    assert "  See src/pkg/__init__.py and _this_." in page.take_due(60)


def test_a_reply_reads_the_same_however_it_was_streamed():
    text = "# Title\n\nOne <T>\ntwo.\n\n```py\na = 1\n\nb = 2\n```\n\n1. x\n\n2. y\n\nEnd\n---\n"
    whole, streamed, printed = Page(), Page(), []
    whole.show(Reply("key", text, True))
    for end in range(len(text) + 1):
        streamed.show(Reply("key", text[:end], end == len(text)))
        printed += streamed.take_due(40)
    assert printed == whole.take_due(40)
    assert "  One <T> two." in printed


def test_a_sentence_at_an_approval_refuses_and_rewind_offers_the_prompt_again(project):
    write = reply(call("write", path="a.txt", content="new\n"))
    child = start(project, "-m", project.script(INTENT, write, "Left it."), NO_COLOR="1")
    child.send("Go\r")
    child.expect_exact("Approve?")
    child.send("wait, not that file\r")
    child.expect_exact("Left it.")
    child.send("/rewind 1\r")
    child.expect_exact("Rewound.")
    child.send(" on\r")
    child.expect_exact("Approve?")
    child.send("/quit\r")
    child.expect(r"flux --session (\w+)")
    assert child.wait() == 0
    assert project.records(child.match[1], Opened)[-1].title == "Go on"
