"""`/NAME` for command files and skills."""

import asyncio
import subprocess

import pytest

from flux.exceptions import UserError
from flux.journal.records import Opened
from flux.services.chat.command_template import Template
from flux.services.chat.completion import Completer
from flux.services.chat.view import Decision, Notice, Table
from tests.surfaces.test_chat import YES, talk


def prompts(project, view):
    opened = project.records(view.chat.session, Opened) if view.chat.session else []
    return [record.inputs["input"] for record in opened if record.mode == "turn"]


@pytest.mark.parametrize(
    ("body", "arguments", "prompt"),
    [
        ("Fix $ARGUMENTS.", 'a "b c"', 'Fix a "b c".'),
        ("$2, $1, $3, $100, $1.50", 'it\'s "b c"', "b c, it's, $3, $100, $1.50"),
        ("$0 then $1 and $ARGUMENTS[0]", "a b", "a then b and a"),
        ("Go", "fast", "Go\n\nArguments: fast"),
        ("Say $ARGUMENTS", "!`rm x` $1", "Say !`rm x` $1"),
    ],
)
def test_arguments_are_filled_in(body, arguments, prompt):
    assert Template(body, arguments).filled([]) == prompt


@pytest.mark.parametrize("place", ["$ARGUMENTS", '"$ARGUMENTS"', "'$ARGUMENTS'", '"$1"'])
def test_an_argument_stays_text_in_a_shell_line(place):
    text = "a';$(id)\"`id`*"
    (line,) = Template(f"!`printf %s {place} | awk '{{print $1}}'`", text).command_lines
    assert subprocess.check_output(["bash", "-c", line], text=True) == f"{text}\n"
    with pytest.raises(UserError, match="cannot be quoted safely"):
        Template('!`echo "$(echo $ARGUMENTS)"`', text)


def test_a_command_gets_its_arguments_files_and_outputs(project):
    project.write("a.py", "the code")
    project.write(".env", "KEY=0123456789abcdef")
    head = "---\ndescription: Fix: it\nargument-hint: [file] [why]\nallowed-tools: Bash\n---\n"
    body = "Fix @$1, ask @ada, see @.env\n- !`echo $2 | tr a-z A-Z`\n- !`echo two`"
    project.write(".claude/commands/dev/fix-it.md", head + body)
    model = project.script("Done")
    view = talk(project, "/fix-it a.py now", "/help", answers=[YES, YES], model=model)
    (prompt,) = prompts(project, view)
    assert prompt.startswith("Fix @a.py, ask @ada, see @.env\n- NOW\n- two\n\n")
    assert '<file path="a.py">\nthe code\n</file>\n\n[.env is left out: ' in prompt
    assert len(view.asked) == 2
    assert ("/dev:fix-it [file] [why]", "Fix: it") in view.shown(Table)[-1].rows
    completions = asyncio.run(Completer(project.host()).complete("/dev"))
    assert [each.text for each in completions] == ["/dev:fix-it"]


def test_a_command_that_is_refused_or_denied_runs_nothing_and_sends_no_prompt(project):
    project.configure('permissions.deny = ["proc.run(touch b)"]')
    project.write(".flux/commands/a.md", "---\nallowed-tools: Bash(touch:*)\n---\n!`touch a`")
    project.write(".flux/commands/b.md", "!`true && touch b`")
    view = talk(project, "/a", "/b", answers=[Decision("no")], model="mock")
    assert (prompts(project, view), len(view.asked)) == ([], 1)
    assert not {"a", "b"} & set(project.files())


def test_a_deny_rule_holds_for_the_lines_of_a_command_that_parked(project):
    project.configure('permissions.deny = ["proc.run(touch b)"]')
    project.write(".flux/commands/a.md", "!`touch a` !`true && touch b`")
    view = talk(project, "/a", answers=[lambda chat: chat.quit()], model="mock")
    again = talk(project, answers=[YES, YES], session=view.chat.session, model="mock")
    assert "is denied" in again.texts(Notice)[-1]
    assert {"a", "b"} & set(project.files()) == {"a"}


def test_a_skill_is_loaded_by_hand_and_only_a_built_in_prompt_can_be_replaced(project):
    project.write(".claude/skills/ship/SKILL.md", "---\ndisable-model-invocation: true\n---\nShip")
    project.write(".claude/commands/review.md", "My review")
    project.write(".claude/commands/usage.md", "Never sent")
    view = talk(project, "/ship v2", "/review", "/usage", "/shpi", model=project.script("A", "B"))
    skill, review = prompts(project, view)
    assert (skill.endswith("Ship\n</skill>\n\nArguments: v2"), review) == (True, "My review")
    assert "did you mean '/ship'?" in view.texts(Notice)[-1]
