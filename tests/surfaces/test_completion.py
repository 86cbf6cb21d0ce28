"""Tab in a shell offers commands, flags, sessions and flows."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest


def asked(project, instruction, **variables):
    project.env |= {"_FLUX_COMPLETE": instruction, **variables}
    done = project.flux()
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def offered(project, line):
    place = str(len(line.split(" ")) - 1)
    lines = asked(project, "bash_complete", COMP_WORDS=line, COMP_CWORD=place).splitlines()
    return [each.removeprefix("plain,") for each in lines if each.startswith("plain,")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("flux flow f", ["fmt"]),
        ("flux run --effort m", ["medium", "max"]),
        ("flux -m mock --conti", ["--continue"]),
        ("flux nonsense x", []),
        ("flux run -m so", ["sonnet"]),
        ("flux policy explain proc.r", ["proc.run"]),
        ("flux show --store postgresql://127.0.0.1:1/flux ", ["last"]),
    ],
)
def test_commands_flags_and_choices_are_offered(project, line, words):
    assert offered(project, line) == words


def test_the_sessions_of_this_workspace_are_offered(project):
    session = project.run("flow one\n  return 1\n").session
    assert offered(project, "flux resume ") == ["last", session]
    assert offered(project, f"flux run --session {session[:3]}") == [session]


def test_saved_flows_and_files_are_offered_unless_a_shell_would_misread_them(project):
    for path in (".flux/flows/report.flux", ".flux/flows/r;ls.flux", "rust.flux", "other.flux"):
        project.write(path, "")
    assert offered(project, "flux flow run r") == ["report", "rust.flux"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_each_shell_gets_a_script(project, shell):
    assert f"_FLUX_COMPLETE={shell}_complete" in asked(project, f"{shell}_source")


def test_bash_completes_with_the_script(project):
    script = asked(project, "bash_source")
    command = shlex.quote(str(Path(sys.executable).with_name("flux")))
    script += f"COMP_WORDS=(flux doc); COMP_CWORD=1; _flux_completion {command}"
    script += '; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash", "-c", script], env=project.env, capture_output=True, text=True)
    assert done.stdout.split() == ["doctor", "docs"]
