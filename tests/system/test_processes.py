"""What holds for every process, in the sandbox and out of it."""

import asyncio
import os
import subprocess
import sys

import pytest

from flux.exceptions import Denied, InvalidValue, LimitReached, RunError
from flux.system.commands import Command, Killed, Output, Sandbox
from flux.system.process_tree import KEPT_BYTES
from tests.support.sandbox import Pulse, needs_sandbox, until

# One child stays, and one leaves its session, its environment and its parent.
ESCAPE = "(env -i setsid sleep 600 &); " if sys.platform == "linux" else ""
TREE = f"{Pulse.HOLD}trap '' TERM; sleep 600 & {ESCAPE}echo begun; touch begun; "


@pytest.fixture(params=[None, pytest.param(Sandbox(), marks=needs_sandbox, id="sandboxed")])
def sandbox(request):
    return request.param


@pytest.fixture
def shell(sandbox):
    return lambda script, **fields: Command(("sh", "-c", script), sandbox=sandbox, **fields)


@pytest.fixture
def program(put):
    return lambda path, says: put(path, f"#!/bin/sh\necho {says}".encode()).chmod(0o755)


def run(system, command):
    return asyncio.run(system.run(command))


def test_it_gives_the_exit_code_and_both_streams(system, shell):
    exit = run(system, shell("echo out; echo err >&2; exit 1"))
    assert (exit.code, exit.stdout, exit.stderr) == (1, Output(b"out\n"), Output(b"err\n"))
    assert run(system, shell("kill -TERM $$")).code == 143


def test_no_shell_reads_the_arguments(system, sandbox):
    command = Command(("printf", "%s|", "$HOME", "a b", "*", "", "--x"), sandbox=sandbox)
    assert run(system, command).stdout.head == b"$HOME|a b|*||--x|"


def test_input_is_closed_unless_it_is_given(system, shell):
    text = b"x" * 300_000
    assert run(system, shell("cat")).stdout == Output()
    assert run(system, shell("cat", stdin=text)).stdout == Output(text)
    assert run(system, shell("true", stdin=text)).code == 0


def test_only_named_variables_are_passed_on(open_system, root, sandbox):
    environ = {"PATH": os.defpath, "LC_TIME": "C", "OPENAI_API_KEY": "key", "A": "1", "B": "2"}
    command = Command(("env",), inherit=("A", "B"), env={"B": "3"}, sandbox=sandbox)
    printed = run(open_system(root, [], environ), command).stdout.head.decode()
    variables = dict(line.split("=") for line in printed.splitlines())
    variables.pop("TMPDIR", None)
    assert variables == {"PATH": os.defpath, "PWD": str(root), "LC_TIME": "C", "A": "1", "B": "3"}


def test_the_nearest_project_programs_lead_the_path(system, shell, program):
    program(".venv/bin/ls", "outer")
    program("app/.venv/bin/ls", "inner")
    program("node_modules/.bin/date", "node")
    program("app/src/unused", "")
    assert run(system, shell("ls; date", cwd="app/src")).stdout.head == b"inner\nnode\n"
    assert run(system, shell("ls")).stdout.head == b"outer\n"


def test_git_never_comes_from_the_workspace(open_system, root, sandbox, program):
    for folder in (".", "bin", ".venv/bin"):
        program(f"{folder}/git", "planted")
    system = open_system(root, [], {"PATH": f".:{root}/bin:{os.environ['PATH']}"})
    command = Command(("git", "--version"), git="read", sandbox=sandbox)
    assert run(system, command).stdout.head.startswith(b"git version")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no-such-program", "no such program"),
        ("ls -l", "give its arguments apart"),
        ("./notes", "not an executable file"),
        ("./orphan", "cannot run .*orphan.*: the interpreter that it names is missing"),
    ],
)
def test_a_program_that_cannot_run_is_a_clear_error(system, sandbox, put, name, message):
    put("notes")
    put("orphan", b"#!/no/such/interpreter\n").chmod(0o755)
    with pytest.raises(RunError, match=message):
        run(system, Command((name,), sandbox=sandbox))


@pytest.mark.parametrize("env", [{"A": "x\0y"}, {"A\0": "x"}, {"A=B": "x"}, {"": "x"}])
def test_a_malformed_variable_is_refused(system, shell, env):
    with pytest.raises(InvalidValue, match="environment variable"):
        run(system, shell("true", env=env))


@pytest.mark.parametrize("cwd", ["..", "link", "state"])
def test_the_folder_must_be_a_resolved_one(system, shell, root, cwd):
    (root / "link").symlink_to(root.parent)
    (root / "state").mkdir()
    with pytest.raises(Denied):
        run(system, shell("true", cwd=cwd))


def test_long_output_keeps_both_ends(system, shell):
    whole = b"".join(b"%d\n" % number for number in range(1, 300_001))
    expected = Output(whole[:KEPT_BYTES], len(whole) - 2 * KEPT_BYTES, whole[-KEPT_BYTES:])
    assert run(system, shell("seq 300000")).stdout == expected


def test_a_timeout_ends_the_tree_and_keeps_the_output(system, shell, root):
    pulse = Pulse(root)
    exit = run(system, shell(TREE + "yes >&2", timeout=1))
    assert (exit.code, exit.timed_out, exit.stdout.head) == (137, True, b"begun\n")
    assert not pulse.beats


def test_cancelling_ends_the_tree_and_keeps_the_output(system, shell, root):
    async def cancel():
        task = asyncio.create_task(system.run(shell(TREE + "wait")))
        await until((root / "begun").exists)
        assert pulse.beats
        task.cancel()
        with pytest.raises(Killed) as killed:
            await task
        return killed.value.exit

    pulse = Pulse(root)
    assert asyncio.run(cancel()).stdout.head == b"begun\n"
    assert not pulse.beats


def test_what_a_program_leaves_running_ends_with_it(system, shell, root):
    pulse = Pulse(root)
    exit = run(system, shell(TREE))
    assert (exit.code, exit.stdout.head, pulse.beats) == (0, b"begun\n", False)


def test_a_background_process_runs_until_it_is_stopped(system, shell, root, monkeypatch):
    monkeypatch.setattr("flux.system.process_tree._GRACE_SECONDS", 0.05)

    async def watch():
        id = await system.start(shell(TREE + "wait"))
        await until((root / "begun").exists)
        assert (await system.poll(id, stop=False)).code is None
        stopped = await system.poll(id, stop=True)
        assert (stopped.code, stopped.stdout.head, pulse.beats) == (137, b"begun\n", False)
        assert await system.poll(id, stop=True) == stopped
        assert await system.poll("unknown", stop=False) is None

    pulse = Pulse(root)
    asyncio.run(watch())


def test_closing_the_system_ends_background_processes(system, shell, root):
    async def close():
        await system.start(shell(TREE + "wait"))
        await until((root / "begun").exists)
        await system.aclose()
        assert not pulse.beats

    pulse = Pulse(root)
    asyncio.run(close())


def test_background_processes_end_when_flux_is_killed(shell, root):
    source = f"""
import asyncio, time
from flux.system.commands import Command, Sandbox
from flux.system.local import LocalSystem
from flux.system.path_limits import PathLimits
asyncio.run(LocalSystem({str(root)!r}).start({shell(TREE + "wait")!r}))
time.sleep(600)
"""
    pulse = Pulse(root)
    with subprocess.Popen([sys.executable, "-c", source]) as flux:
        try:
            asyncio.run(until((root / "begun").exists))
            assert pulse.beats
        finally:
            flux.kill()
    asyncio.run(until(lambda: not pulse.beats))


def test_a_stopped_process_has_time_to_tidy_up(system, shell, root):
    async def stop():
        tidy = "trap 'sleep 0.1; echo tidied; exit 5' TERM; "
        id = await system.start(shell(tidy + "touch begun; while :; do sleep 0.05; done"))
        await until((root / "begun").exists)
        return await system.poll(id, stop=True)

    stopped = asyncio.run(stop())
    assert (stopped.code, stopped.stdout.head) == (5, b"tidied\n")


def test_background_processes_are_capped_until_one_is_stopped(system, monkeypatch):
    async def fill():
        sleep = Command(("sleep", "600"))
        first, _ = await system.start(sleep), await system.start(sleep)
        with pytest.raises(LimitReached, match="2 background processes are running"):
            await system.start(sleep)
        await system.poll(first, stop=True)
        await system.start(sleep)
        await system.aclose()

    monkeypatch.setattr("flux.system.processes.MAX_BACKGROUND", 2)
    asyncio.run(fill())
