"""The installed `flux` command against llama-server, with every built-in tool on offer.

The model is too weak to solve a task, so these tests claim nothing about quality. It also reads
slowly, so all wires use one workspace: their prompts are then the same, and the server reads one.
"""

import json
import subprocess
from contextlib import closing

import pytest

from flux.built_in import WITH_SHELL
from flux.loop.resources import shipped
from tests.support.project import Project

pytestmark = pytest.mark.timeout(900)

KEY = "llama-server-takes-any-key"
WIRES = {"chat": "openai", "responses": "codex", "messages": "anthropic"}
TOOLS = [operation for operation in WITH_SHELL.values() if operation.group]


@pytest.fixture(scope="module")
def project(tmp_path_factory, large_llama):
    """A git repository with the shell on, and a file that marks each toolchain."""
    project = Project(tmp_path_factory.mktemp("wheel"))
    project.configure("enable_shell = true")
    for tool in TOOLS:
        if tool.requires_files:
            project.write(tool.requires_files[0], "")
    subprocess.run(["git", "init", "--quiet"], cwd=project.root, env=project.env, check=True)
    project.env |= {
        "OPENAI_BASE_URL": f"{large_llama.address}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": large_llama.address,
        "ANTHROPIC_API_KEY": KEY,
        "FLUX_MAX_RETRIES": "2",  # The server hangs up on connections that it offered to keep.
    }
    with closing(project.store):
        yield project


@pytest.fixture
def flux(project, installed_flux):
    """Runs the command, which must succeed, and gives its JSON."""

    def run(*arguments):
        command, place = [installed_flux, *arguments, "--json"], project.root
        done = subprocess.run(
            command, cwd=place, env=project.env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("wire", WIRES)
def test_a_tool_call_reaches_a_file(project, flux, wire):
    loop, note = project.flow_file(shipped("direct.flux")), project.root / "note.txt"
    options = ("--loop", loop, "--allow", "write(note.txt)", "--max-model-calls", "3")
    try:
        flux("run", "-m", f"{WIRES[wire]}/smollm2", *options, 'Write "hello" to the file note.txt.')
        assert note.read_text().strip() == "hello"
    finally:
        note.unlink(missing_ok=True)
    first, *_ = flux("show", "last", "--kind", "model.call")
    assert {tool.name for tool in TOOLS} <= set(first["input"]["tools"])


def test_the_doctor_finds_the_servers_window_and_cache(flux, large_llama):
    findings = {each["topic"]: each for each in flux("doctor", "-m", "openai/smollm2")}
    assert findings["next turn"]["status"] == "ok"
    assert findings["window"]["detail"].startswith(f"{large_llama.window:,} tokens")
    assert findings["cache"]["status"] == "ok"


def test_the_server_made_a_grammar_of_the_schemas(large_llama):
    """Where it cannot, it says so only in its log, and lets the model write any arguments."""
    log = large_llama.log.read_text(errors="replace")
    assert [line for line in log.splitlines() if "error parsing grammar" in line] == []
