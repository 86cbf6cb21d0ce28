"""What a person is told while a command runs, and on starting below a repository's root."""

import sys

from flux.services.chat.view import Step
from flux.surfaces.repl import drawing as repl
from flux.surfaces.tui import drawing as tui
from tests.loop.test_context import commit
from tests.support.project import INTENT, call, reply
from tests.surfaces.test_chat import YES, talk

# It stops in the middle of a secret that it has only just made, until that much has been shown.
PRINTER = """
import os, time
def wait(name):
    while not os.path.exists(name): time.sleep(0.01)
key = "sword" + "fish-0123456789"
open(".env", "w").write(f"API_KEY={key}")
os.write(1, b"x" * 3_000_000 + f"\\na\\nb\\nc\\n10%\\r99%\\nkey {key[:12]}".encode())
wait("half")
os.write(1, f"{key[12:]}\\n".encode())
wait("whole")
"""


def test_a_running_command_shows_its_last_lines_and_no_part_of_a_secret(project):
    def go_on(chat, entry):
        if isinstance(entry, Step) and "\nkey" in entry.output:
            project.write("whole" if "[redacted:" in entry.output else "half", "")

    run = call("proc.run", program=sys.executable, args=["-c", PRINTER], timeout_secs=20)
    model = project.script(INTENT, reply(run), "Done.")
    view = talk(project, "Go", answers=[YES], watch=go_on, model=model)

    *_, half, whole = (step for step in view.shown(Step) if step.state == "running")
    assert (half.output, whole.output) == ("b\nc\n99%\nkey", "b\nc\n99%\nkey [redacted:API_KEY]")
    assert "key [redacted:API_KEY]" in repl.lines_of(repl.entry(whole), 80)[-1]
    assert "key [redacted:API_KEY]" in tui.draw(whole, 80, False)[-1].text


def test_a_subfolder_names_the_root_and_gets_its_notes(project):
    root = project.root
    project.write("AGENTS.md", "use tabs")
    commit(root, "Begin")
    assert "a subfolder" not in project.flux("context").stdout

    project.root = root / "pkg" / "new"
    project.root.mkdir(parents=True)
    told = project.flux("context").stdout
    assert f"the repository at {root}. You can read and search all of it, from `../..`." in told
    assert '<file path="../../AGENTS.md">\nuse tabs\n' in told
    assert "<git_log>\nno commit has touched this folder\n" in told
