"""The full-screen interface, over a real chat and a scripted model."""

import asyncio
import signal
import termios
from contextlib import asynccontextmanager, closing
from functools import wraps

import pexpect
import pytest
from textual import events

from flux.journal.records import Answered, Opened, Receipt
from flux.services.chat.chat import Chat, Options
from flux.services.chat.view import Reply
from flux.surfaces.tui import menus
from flux.surfaces.tui.app import Tui
from tests.support.project import FLUX, INTENT, call, reply
from tests.support.sandbox import needs_sandbox

WRITE = reply(call("write", path="a.txt", content="new\n"))


@pytest.fixture(autouse=True)
def short_quiet(monkeypatch):
    monkeypatch.setattr(menus, "_QUIET_SECONDS", 0.02)


def on_a_loop(test):
    return wraps(test)(lambda *args, **fixtures: asyncio.run(test(*args, **fixtures)))


class Person:
    def __init__(self, chat, pilot):
        self.chat, self.pilot, self.app = chat, pilot, pilot.app

    @property
    def lines(self):
        return [line.text for line in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    def types(self, text="", *keys):
        """All at once, as a fast typist's keys arrive."""
        for key in (*text, *keys):
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    async def sees(self, text, *, is_there=True):
        for _ in range(1000):
            await asyncio.sleep(0.01)
            if (text in self.screen) == is_there:
                return
        pytest.fail(f"waited for {text!r} in:\n{self.screen}")

    async def clicks(self, text):
        row = next(row for row, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(4, row))


@asynccontextmanager
async def using(project, *replies, size=(80, 24), **options):
    chat = Chat(project.host(), Options(project.home, project.script(*replies), **options))
    async with Tui(chat).run_test(size=size) as pilot:
        yield Person(chat, pilot)
        chat.quit()
        await pilot.app.conversation


def prompts(project, person):
    return [opened.inputs["input"] for opened in project.records(person.chat.session, Opened)]


@on_a_loop
async def test_an_edit_is_refused_with_a_reason_and_the_next_approved(project):
    second = reply(call("write", path="b.txt", content="better\n"))
    async with using(project, INTENT, WRITE, second, "Done. See __init__.py") as person:
        person.types("go", "enter")
        await person.sees("y  Yes")
        assert "+new" in person.screen
        person.types("/usage", "enter")
        await person.sees("❯ /usage")  # noqa: RUF001
        person.types("any name but a", "enter")
        await person.sees("write(b.txt)")
        assert "did not approve it: any name but a" in person.screen
        await person.sees("y  Yes")
        await person.clicks("y  Yes")
        await person.sees("Done. See __init__.py")
    assert project.files() == {"b.txt": b"better\n"}


@pytest.mark.parametrize("reason", ["actually no", "not that", "yes but later"])
@on_a_loop
async def test_words_that_start_like_an_answer_refuse_and_are_kept_whole(project, reason):
    async with using(project, INTENT, WRITE, "Done.") as person:
        person.types("go", "enter")
        await person.sees("y  Yes")
        person.types(reason, "enter")
        await person.sees("Done.")
        assert f"No: {reason}" in person.screen
        (receipt,) = project.records(person.chat.session, Receipt)
    assert (receipt.approved, receipt.reason) == (False, reason)


@on_a_loop
async def test_commands_leave_an_approval_open_and_the_saved_rule_is_shown(project):
    async with using(project, INTENT, WRITE, "Done.") as person:
        person.types("go", "enter")
        await person.sees("y  Yes")
        person.types("/evidence nothing", "enter")
        await person.sees("No evidence of kind 'nothing'.")
        person.types("/model", "enter")
        await person.sees("must wait")
        person.types("", "down", "down", "enter")
        await person.sees("The model is")
        assert "❯ Always: write(a.txt) for this workspace" in person.screen  # noqa: RUF001
    assert project.read("a.txt") == "new\n"


@on_a_loop
async def test_a_small_screen_shows_the_action_the_choices_and_the_warning(project):
    intent = reply(call("declare_intent", summary="Test", capabilities=["process"]))
    run = reply(call("proc.run", program="pytest", args=["-q", *["tests/test_cart.py"] * 9]))
    async with using(project, intent, run, size=(40, 14)) as person:
        person.types("go", "enter")
        await person.sees("n  No")
        await person.pilot.pause()
        words = " ".join(person.screen.split())
    assert "proc.run: pytest -q" in words
    assert "y Yes a Always: with any further arguments; unconfined in ask mode n No" in words


@on_a_loop
async def test_keys_typed_ahead_go_to_the_message_and_answer_nothing(project):
    async with using(project, INTENT, WRITE, WRITE, "Done.") as person:
        early = events.Key("y", "y")
        person.types("go", "enter")
        await person.sees("y  Yes")
        person.app.post_message(early)
        person.types("a")
        await person.sees("send or erase your message")
        person.types("y", "enter")
        await person.sees("did not approve")
        await person.sees("y  Yes")
        assert [it.approved for it in project.records(person.chat.session, Receipt)] == [False]

        person.chat.submit("/model later")
        person.types("", "enter", "ctrl+c")
        await person.sees("Cancelled.")
        await person.sees("/model later")
        assert not person.chat.status.queued
        assert "y  Yes" not in person.screen
    assert project.files() == {}


@on_a_loop
async def test_a_long_diff_scrolls_from_start_to_end_and_always_asks_no_more(project):
    long = reply(call("write", path="a.txt", content="".join(f"line {n}\n" for n in range(60))))
    async with using(project, INTENT, long, WRITE, "Done.") as person:
        person.types("go", "enter")
        await person.sees("a  Always")
        assert "+line 0" in person.screen and "more below" in person.screen
        person.types("", *["pagedown"] * 8)
        await person.sees("+line 59")
        assert "more below" not in person.screen
        person.types("a", "enter")
        await person.sees("Done.")
    assert project.read("a.txt") == "new\n"


@on_a_loop
async def test_a_question_takes_a_number_an_arrow_or_words(project):
    asks = [reply(call("ask_user", question=f"Q{n}?", options=[f"red{n}", "blue"])) for n in "123"]
    async with using(project, INTENT, *asks, "Done.") as person:
        person.types("go", "enter")
        for number, keys in enumerate([("2",), ("", "down"), ("2 greens",)], 1):
            await person.sees(f"1  red{number}")
            person.types(*keys, "enter")
        await person.sees("Done.")
        assert "❯ red2" in person.screen  # noqa: RUF001
        answers = project.records(person.chat.session, Answered)
    assert [answer.value for answer in answers] == ["blue", "red2", "2 greens"]


@on_a_loop
async def test_output_unfolds_by_key_and_by_mouse_and_all_text_stays_text(project):
    marked = "[@click=app.quit]x[/] [red]y"
    project.write("a.txt", f"{marked}\x1b[2J\n")
    answer = "**Bold** <T> &#x202e; [docs](https://example.com) [red]z"
    async with using(project, INTENT, reply(call("read", path="a.txt")), answer) as person:
        person.types("go", "enter")
        await person.sees("Bold <T> &#x202e; docs (https://example.com) [red]z")
        assert marked not in person.screen
        person.types("", "ctrl+o")
        await person.sees(marked + r"\x1b[2J")
        await person.clicks("read a.txt")
        await person.sees(marked, is_there=False)


@on_a_loop
async def test_editing_completion_and_history(project):
    project.write("src/cart.py", "")
    async with using(project, "One.", "Two.") as person:
        person.types("ax", "backspace", "b", "ctrl+j", *"@car")
        await person.sees("@src/cart.py")
        person.types("", "tab", "c", "enter")
        await person.sees("One.")
        person.types("", "up", "!", "enter")
        await person.sees("Two.")
        assert prompts(project, person) == ["ab\n@src/cart.py c", "ab\n@src/cart.py c!"]
        person.types("/cle")
        await person.sees("/clear")
        person.types("", "enter", "enter")
        await person.sees("Two.", is_there=False)


@on_a_loop
async def test_a_huge_paste_is_sent_whole_from_a_terminal_of_any_size(project):
    async with using(project, "Got it.", size=(12, 5)) as person:
        person.app.post_message(events.Paste("a line\r" * 20_000 + "end"))
        await person.pilot.resize_terminal(60, 30)
        await person.sees("[paste 1: 140,003 characters]")
        person.types("", "enter")
        await person.sees("Got it.")
        assert "140,003 characters in all" in person.screen
        await person.pilot.resize_terminal(2, 2)
        await person.pilot.resize_terminal(20, 12)
        await person.sees("Got it.")
        assert prompts(project, person) == ["a line\n" * 20_000 + "end"]


@on_a_loop
async def test_a_reply_grows_without_moving_a_reader_who_has_scrolled_back(project):
    async with using(project) as person:
        for number in range(1000):
            person.app.show(Reply(str(number), f"Reply {number}.", True))
        person.app.show(Reply("last", "```\none\n\ntwo", False))
        await person.sees("two")
        person.types("", "pageup")
        await person.sees("more below")
        before = person.screen
        person.app.show(Reply("last", "```\none\n\ntwo\n```\n\n*three*", False))
        await person.pilot.pause()
        assert person.screen == before
        person.types("", "ctrl+end")
        await person.sees("  three")
        person.app.show(Reply("last", "", True))
        await person.sees("three", is_there=False)


@needs_sandbox
@on_a_loop
async def test_a_yes_to_the_offer_is_saved_and_shift_tab_goes_on_from_there(project):
    async with using(project, offers_auto=True) as person:
        await person.sees("y  Yes")
        person.types("y", "enter")
        await person.sees("auto mode · ")
    async with using(project, offers_auto=True) as person:
        await person.sees("auto mode · ")
        person.types("", "shift+tab")
        await person.sees("plan mode · ")
        person.types("/mode")
        await person.pilot.pause()
        person.types("", "enter")
        await person.sees("plan *")


@needs_sandbox
@on_a_loop
async def test_a_message_withdraws_the_offer_and_no_line_of_it_is_lost(project):
    async with using(project, "One.", "Two.", offers_auto=True) as person:
        await person.sees("y  Yes")
        person.types("yes, go", "enter", "y", "enter")
        await person.sees("One.")
        await person.sees("\u276f y ")
        assert "ask mode · " in person.screen and "y  Yes" not in person.screen
        assert person.chat.history.read() == ["yes, go", "y"]


def test_the_terminal_is_restored_when_the_process_is_told_to_end(project):
    command, env = [*FLUX, "tui", "-m", "mock"], project.env | {"TERM": "xterm"}
    with closing(pexpect.spawn(command[0], command[1:], cwd=project.root, env=env)) as terminal:
        terminal.expect_exact("mock")
        assert not termios.tcgetattr(terminal.child_fd)[3] & termios.ECHO
        terminal.kill(signal.SIGTERM)
        terminal.expect(pexpect.EOF)
        assert b"\x1b[?1049l" in terminal.before
        assert terminal.getecho()
        assert terminal.wait() == 128 + signal.SIGTERM
