"""Each example runs by the commands in its own header, on a small project."""

import json
import re
import shlex
from pathlib import Path
from unittest.mock import ANY

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = sorted(file.stem for file in EXAMPLES.glob("*.flux"))

FILES = {
    "CHANGES.md": "- 1.0.0: First\n",
    "VERSION": "1.0.0\n",
    "docs/index.md": "[a](setup.md#top) [b](gone.md) [c](https://example.com) [d](../VERSION)\n",
    "docs/setup.md": "Run make install.\n",
    "src/app.py": "def greet():\n    pass  # deprecated\ngreet()\n",
    "src/main.rs": "fn main() {}\n",
    "tickets/1.txt": "My invoice is wrong.\n",
    "tickets/2.txt": "There is a bug in the login.\n",
}
RESULTS = {
    "ask-docs": {"answer": ANY, "sources": ["docs/setup.md"], "dropped": []},
    "broken-links": [{"page": "docs/index.md", "missing": ["gone.md"]}],
    "line-counts": {"files": 1, "lines": 3},
    "marker-report": {"found": 1, "files": 1},
    "release": {"from": "1.0.0", "to": "1.1.0"},
    "replace-text": ["src/app.py"],
    "rust-files": {
        "files": ["src/main.rs"],
        "stats": [{"path": "src/main.rs", "size_bytes": 13, "line_count": 1, "mtime_unix": ANY}],
    },
    "triage": [
        {"path": "tickets/1.txt", "queue": "finance"},
        {"path": "tickets/2.txt", "queue": "engineering"},
    ],
}
WRITTEN = {
    "marker-report": {"report.md": "## src/app.py\n\n- line 2: pass  # deprecated\n"},
    "release": {"VERSION": "1.1.0\n", "CHANGES.md": "- 1.0.0: First\n- 1.1.0: Faster start-up\n"},
    "replace-text": {"src/app.py": "def welcome():\n    pass  # deprecated\nwelcome()\n"},
}
SAVED_WITH = {
    "a BOM": lambda source: "\ufeff" + source,
    "CRLF": lambda source: source.replace("\n", "\r\n"),
    "four spaces": lambda source: re.sub(r"(?m)^ +", r"\g<0>\g<0>", source),
}


@pytest.fixture(autouse=True)
def files(project):
    for path, text in FILES.items():
        project.write(path, text)


def source_of(name):
    return (EXAMPLES / f"{name}.flux").read_text()


def run_as_its_header_says(project, name, source):
    """The last command's outcome. The file stays out of the workspace, which examples search."""
    file = project.folder / f"{name}.flux"
    file.write_bytes(source.encode())
    for command in re.findall(r"(?m)^#   flux (.*)", source_of(name)):
        words = (str(file) if word == file.name else word for word in shlex.split(command))
        done = project.flux(*words)
    return done


@pytest.mark.parametrize("name", NAMES)
def test_an_example_gives_its_result_and_changes_only_what_it_should(project, name):
    done = run_as_its_header_says(project, name, source_of(name))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == RESULTS[name]
    assert {path: project.read(path) for path in project.files()} == FILES | WRITTEN.get(name, {})


@pytest.mark.parametrize("way", SAVED_WITH)
def test_how_a_file_was_saved_does_not_change_its_result(project, way):
    source = SAVED_WITH[way](source_of("broken-links"))
    assert source != source_of("broken-links")
    done = run_as_its_header_says(project, "broken-links", source)
    assert json.loads(done.stdout) == RESULTS["broken-links"]


def test_the_examples_are_canonical_and_draw_no_warning(project):
    assert project.flux("flow", "fmt", "--check", str(EXAMPLES)).returncode == 0
    checked = project.flux("flow", "check", str(EXAMPLES))
    assert checked.returncode == 0
    assert "0 errors, 0 warnings" in checked.stdout + checked.stderr


def test_a_release_that_cannot_be_logged_is_undone(project):
    project.configure("""
        [permissions]
        deny = ["append"]
    """)
    assert run_as_its_header_says(project, "release", source_of("release")).returncode == 3
    assert project.read("VERSION") == FILES["VERSION"]
