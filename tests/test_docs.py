"""The manual's snippets are true.

A `flux` snippet passes analysis, unless it is marked `flux invalid`, and is in canonical form. One
with a `#=>` comment gives that result. A `console` snippet is replayed, where the page's earlier
flows are saved under their names. A `python` snippet is run as a program, and prints the text of
each `#=>` comment as a line, in order; one marked `python needs-key` is only compiled.
An `sh` block is run too, unless it opens with `# Needs` or with make. Either way its `flux` lines
must parse, and its make targets exist.
"""

import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path
from typing import get_args

import click
import pytest

from flux import __version__
from flux.built_in import BUILT_IN
from flux.exceptions import UserError
from flux.host.entrypoints import signatures
from flux.journal.records import Record
from flux.lang.formatting import format_source
from flux.settings.config import load_config
from flux.surfaces.cli.main import _command
from tests.support import forking
from tests.support.project import FLUX

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PARKED = 4


def snippets(page):
    """The line, language and text of each."""
    text = PAGES[page].read_text()
    for found in re.finditer(r"(?ms)^```([^\n]*)\n(.*?)^```$", text):
        yield text.count("\n", 0, found.start()) + 1, found[1], found[2]


def written_in(wanted):
    return [
        pytest.param(text, id=f"{page}:{line}")
        for page in PAGES
        for line, language, text in snippets(page)
        if language == wanted
    ]


@pytest.mark.parametrize("source", written_in("flux"))
def test_a_flux_snippet_is_valid_and_gives_the_result_it_shows(project, source):
    project.host().load(source, "snippet.flux")
    assert format_source(source, "snippet.flux", signatures(BUILT_IN)) == source
    if shown := re.search(r"#=> (.*)", source):
        outcome = project.run(source)
        assert (outcome.status, outcome.result) == ("done", json.loads(shown[1]))


@pytest.mark.parametrize("source", written_in("flux invalid"))
def test_a_snippet_shown_as_invalid_is_refused(project, source):
    with pytest.raises(UserError):
        project.host().load(source, "snippet.flux")


@pytest.mark.parametrize("source", written_in("python"))
def test_a_python_snippet_runs_and_prints_what_it_shows(project, source):
    program = project.folder / "snippet.py"
    program.write_text(source)
    cold = source in PAGES["README.md"].read_text()  # Some prove the imports too.
    done = forking.python(program, [], project.root, project.env, cold=cold)
    assert done.returncode == 0, done.stderr
    printed = map(str.strip, done.stdout.splitlines())
    for shown in re.findall(r"#=> (.*)", source):
        assert shown.strip() in printed, done.stdout  # Each search goes on where the last ended.


@pytest.mark.parametrize("source", written_in("python needs-key"))
def test_a_python_snippet_that_needs_a_key_compiles(source):
    compile(source, "snippet.py", "exec")


@pytest.mark.parametrize("text", written_in("toml"))
def test_a_toml_snippet_is_a_config(project, text):
    project.configure(text)
    assert load_config(project.home, project.root).untrusted == ()


@pytest.mark.parametrize("text", written_in("toml provider"))
def test_a_provider_snippet_compiles(project, text):
    project.write("provider.toml", text)
    checked = project.flux("connectors", "check", "provider.toml")
    assert checked.returncode == 0, checked.stderr


def is_run(language, text):
    """The suite cannot run `make test` within itself."""
    return language == "console" or (language == "sh" and not text.startswith(("# Needs", "make ")))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(is_run(*each[1:]) for each in snippets(page))]
)
def test_commands_succeed_and_print_what_the_page_shows(project, page):
    if page in ("README.md", "recovery.md"):
        project.write("README.md", "# Shop\n")
        project.write("src/main.rs", "fn main() {}\n")
    for _, language, text in snippets(page):
        if language.startswith("flux"):
            flow = re.search(r"(?m)^flow ([\w-]+)", text)
            project.write(f"{flow[1] if flow else 'app'}.flux", text)
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                command, _, shown = step.partition("\n")
                done = typed(project, command)
                # Pages leave out stderr, which holds progress and ids, unless the command fails.
                printed = done.stdout + ("" if done.returncode in (0, PARKED) else done.stderr)
                assert printed.strip() == shown.strip(), command
        elif is_run(language, text):
            for command in text.splitlines():
                done = typed(project, command)
                assert done.returncode == 0, (command, done.stderr)


def typed(project, command):
    if command.startswith("flux ") and not re.search(r"[|&;<>$*]", command):
        return project.flux(*shlex.split(command, comments=True)[1:])
    return subprocess.run(
        f'flux() {{ {shlex.join(FLUX)} "$@"; }}; {command}',
        shell=True,
        cwd=project.root,
        env=project.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("text", written_in("sh"))
def test_flux_lines_parse_and_make_targets_exist(text):
    for target in re.findall(r"(?m)^make ([\w-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for line in re.findall(r"(?m)(?:^|\$\()flux (.*?)[ &)]*$", text.replace("\\\n", "")):
        words = shlex.split(line, comments=True)
        command = _command(words)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        try:
            command.make_context("flux", words)
        except click.BadParameter as error:
            assert "does not exist" in error.message, line  # The reader's own file.


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_prose_have_the_flags_that_they_are_given(page):
    for line in re.findall(r"(?<!`)`flux ([a-z][^`]*)`", PAGES[page].read_text()):
        words = line.split()
        command = _command(words)
        while isinstance(command, click.Group) and words and re.fullmatch(r"\w[\w-]*", words[0]):
            command = command.get_command(click.Context(command), words.pop(0))
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r" (--[a-z-]+)", line)) <= {*known, "--help"}, line


def test_no_block_of_commands_goes_by_another_name():
    languages = {language for page in PAGES for _, language, _ in snippets(page)}
    assert {each for each in languages if re.match(r"$|(ba|z|fi)?sh", each)} == {"sh"}


def test_whats_new_is_headed_by_the_version():
    assert PAGES["whats-new.md"].read_text().startswith(f"# What's new since {__version__}\n")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_tables_of_operations_and_functions_are_up_to_date():
    refreshed = runpy.run_path(str(ROOT / "tools" / "reference.py"))["refreshed"]
    page = PAGES["operations.md"].read_text()
    assert page == refreshed(page), "run `make docs`"


def test_every_test_that_the_security_page_names_exists():
    tests = Path(__file__).parent
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (tests.parent / "docs/security.md").read_text())
    assert len(named) > 30
    assert [name for file, name in named if f"def {name}(" not in (tests / file).read_text()] == []


def test_the_records_page_names_every_kind_and_field():
    page = (Path(__file__).parents[1] / "docs/records.md").read_text()
    for record in get_args(Record):
        (row,) = re.findall(rf"^\| `{re.escape(record.__struct_config__.tag)}` \|.*", page, re.M)
        assert {f for f in record.__struct_fields__ if f"`{f}`" not in row} <= {"at", "step"}


def test_every_source_file_that_the_manual_names_exists():
    source = ROOT / "src"
    for name in ("architecture.md", "contributing.md"):
        for path in re.findall(r"`([\w/]+/\w+\.py)`", PAGES[name].read_text()):
            folders = (ROOT, source, source / "flux", source / "flux_exchange")
            assert any((folder / path).is_file() for folder in folders), (name, path)
