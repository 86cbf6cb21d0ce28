"""Passes the limits of docs/limits.md, each under a cap on memory and on processor time.

`make test-limits` runs this. Its name keeps it out of the main suite.
"""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import FLUX

MIB = 1024 * 1024
MEMORY = 1024 * MIB
SECONDS = 10
SKILL, ROLE = ".flux/skills/big/SKILL.md", ".flux/agents/big.md"
CONFIG = "../home/config.toml"


class Zeros(int):
    """A sparse file of this size."""


HUGE = Zeros(4 * MEMORY)


def flow(*lines, files=None):
    source = "flow main\n" + "".join(f"  {line}\n" for line in lines)
    return "flow run main.flux --yes -m mock", {"main.flux": source, **(files or {})}


def source(text):
    return "flow run main.flux", {"main.flux": text}


def config(text):
    return "run -m mock hi", {CONFIG: text}


def script(text, flags=""):
    return f"run -m mock/script.json {flags} hi", {"script.json": text}


def skill(text):
    return "run -m mock --skill big hi", {SKILL: text}


def role(text):
    return flow('return task(role: "big", task: "hi")', files={ROLE: text})


def definition(text):
    return "connectors check big.toml", {"big.toml": text}


def openapi(name, text):
    head = f'id = "a"\nbase_url = "https://a.example"\n[spec]\npath = "{name}"\n'
    return "connectors check a.toml", {"a.toml": head, name: text}


def plugin(tools):
    listed = [{"name": f"t{n}", "inputSchema": {"type": "object"}} for n in range(tools)]
    server = Path(__file__).with_name("support") / "bare_mcp.py"
    command = f"plugin add many --in-workspace -- {sys.executable} {server}"
    return command, {"tools.json": json.dumps(listed)}


def searches(rounds):
    """Each is new, since a model that repeats a call is stopped sooner."""
    return [{"calls": [{"name": "glob", "input": {"pattern": f"*.{n}"}}]} for n in range(rounds)]


def looking(rounds):
    intent = {"name": "declare_intent", "input": {"summary": "Look", "capabilities": []}}
    return json.dumps([{"calls": [intent]}, *searches(rounds)])


def doubled(times):
    if not times:
        return {"kind": "lit", "value": 1}
    return {"kind": "expr", "formula": "a + a", "vars": {"a": doubled(times - 1)}}


def nested(depth, opening="[", closing="]"):
    return opening * depth + closing * depth


CHAIN = "".join(f"op f{n}\n  return f{n + 1}()\n" for n in range(17)) + "op f17\n  return 1\n"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))

# The command and its files, and what it must say.
CASES = {
    "flow": (source(HUGE), "8 MiB"),
    "config": (config(HUGE), "8 MiB"),
    "config nesting": (config(f"model = {nested(100_000)}"), "nested"),
    "config number": (config(f"model = {'9' * 5000}"), "4300 digits"),
    "config dotted key": (config("a." * 50_000 + "a = 1"), "100 deep"),
    "script": (script(HUGE), "8 MiB"),
    "script nesting": (script(nested(100_000)), "nested"),
    "piped input": (("run -m mock hi", {"stdin": HUGE}), "8 MiB"),
    "key": (("auth login openai", {"stdin": HUGE}), "16 KiB"),
    "role": (role("x" * 100_001), "100,000 characters"),
    "huge role": (role(HUGE), "64 MiB"),
    "skill": (skill("x" * 64_001), "64,000 characters"),
    "huge skill": (skill(HUGE), "64 MiB"),
    "front matter": (skill(f"---\na: {'x' * 16_001}\n---\nGo."), "16,000 characters"),
    "front matter nesting": (skill(f"---\na: {nested(7000)}\n---\nGo."), "nested"),
    "notes": (("context", {"AGENTS.md": "word\n" * 12_000_000}), "32,000"),
    "huge notes": (("context", {"AGENTS.md": HUGE}), "64 MiB"),
    "secret file": (flow('return "ran"', files={".env": "A=1\n" * 8_000_000}), "ran"),
    "definition": (definition(HUGE), "4 MiB"),
    "definition nesting": (definition(f"id = {nested(100_000)}"), "100 deep"),
    "definition dotted key": (definition("a." * 50_000 + "a = 1"), "100 deep"),
    "openapi": (openapi("a.json", HUGE), "32 MiB"),
    "openapi nesting": (openapi("a.yaml", nested(101)), "100 deep"),
    "openapi abyss": (openapi("a.yaml", nested(100_000)), "100 deep|nesting depth"),
    "openapi aliases": (openapi("a.yaml", ALIASES), "5,000,000"),
    "plugin tools": (plugin(501), "500 tools"),
    "nesting": (flow(f"return {nested(100_000)}"), "100 levels"),
    "operators": (flow("return 1" + " + 1" * 100_000), "100 levels"),
    "value nesting": (flow("x = []", "repeat 200", "  x = [x]", "return x"), "100 levels"),
    "parsed nesting": (flow('return parse(repeat("[", 1000000), as: "json")'), "100 levels"),
    "value": (flow('x = "x"', "repeat 64", '  x = "{x}{x}"', "return len(x)"), "64 MiB"),
    "value at once": (flow('return repeat("x", 1000000000000)'), "64 MiB"),
    "shared value": (flow('x = ["x"]', "repeat 64", "  x = [x, x]", "return x"), "64 MiB"),
    "written number": (flow(f"return {'9' * 1_000_000}"), "4,?300 digits"),
    "computed number": (flow("x = 9", "repeat 64", "  x = x * x", "return x"), "4,?300 digits"),
    "repeat": (flow("repeat 10000001", "  x = 1"), "10,000,000"),
    "ops": (source(CHAIN + "flow main\n  return f0()\n"), "16 deep"),
    "flow_run": (flow('return flow_run(path: "main.flux")'), "16 deep"),
    "pattern": (flow('return regex_match("x", pattern: repeat("\\\\pL{1000}", 500))'), "64 MiB"),
    "matches": (
        flow('return regex_extract(repeat("x", 9000000), pattern: "x", all: true)'),
        "500,000",
    ),
    "html": (flow('return html_to_markdown(repeat("x", 9000000))'), "8 MiB"),
    "html elements": (flow('return html_to_markdown(repeat("<br>", 1000000))'), "100,000"),
    "html nesting": (flow('return html_to_markdown(repeat("<div>", 90000))'), "100 levels"),
    "op.register": (flow('op.register(source: repeat("x", 65537), scope: "turn")'), "65,?536"),
    "read": (flow('return read("big")', files={"big": HUGE}), "64 MiB"),
    "edit": (
        flow('edit(path: "big", old_string: "a", new_string: "b")', files={"big": HUGE}),
        "64 MiB",
    ),
    "path": (flow('return read(repeat("a/", 1000000))'), "4,?096"),
    "links": (
        flow('return read("l0")', files={f"l{n}": Path(f"l{n + 1}") for n in range(41)}),
        "40 symbolic links",
    ),
    "glob": (flow('return glob(repeat("{a,b}", 40))'), "1,?024"),
    "glob nesting": (
        flow('return glob(join([repeat("{a,", 40), repeat("}", 40)], ""))'),
        "32 deep",
    ),
    "output": (
        flow('return proc.run(program: "head", args: ["-c", "2G", "/dev/zero"])'),
        r"bytes (were )?cut",
    ),
    "process time": (
        flow('proc.run(program: "sleep", args: ["60"], timeout_secs: 1)'),
        "after 1 s",
    ),
    "url": (
        flow('return web.fetch(join(["http://127.0.0.1/", repeat("a", 40000)], ""))'),
        "32,768",
    ),
    "plugin timeout": (config('[plugins.a]\ncommand = ["a"]\ntimeout_secs = 3601'), "3600"),
    "model calls": (script(looking(60)), "50 model calls"),
    "sub-agent rounds": (
        (
            "flow run main.flux -m mock/script.json",
            {
                "main.flux": 'flow main\n  task(role: "scout", task: "Look")\n',
                "script.json": json.dumps(searches(201)),
            },
        ),
        "200 rounds",
    ),
    "@json": (flow(f"return @json {json.dumps(doubled(20))}"), "20 nodes"),
}

# Tests of the suite that pass a limit, most of them against a server of their own.
REUSED = {
    "connectors/test_calling.py": "bound_on_pages or redirect or 10_mib",
    "exchange/test_connections.py": "64_kib or settings_are_checked or create_never_overwrites",
    "exchange/test_events.py": "bad_commands or stops_reading or past_a_limit or past_the_limit",
    "exchange/test_invoke.py": "limits_of_a_minute or crowd or past_a_limit",
    "exchange/test_signin.py": "is_bounded or a_year",
    "exchange/test_workflows.py": "is_bounded or draft_changes",
    "host/test_embedding.py": "slow_reader",
    "host/test_exchange_client.py": "hostile_catalogue or past_the_limit",
    "host/test_plugins.py": "too_large or unfit_tools or results_errors",
    "loop/test_context.py": "long_file or huge_repository",
    "loop/test_long_conversations.py": "large_result",
    "loop/test_subagents.py": "up_to_the_bound",
    "models/test_bedrock.py": "past_the_limit",
    "models/test_retries.py": "past_the_bound or attempts_run_out",
    "models/test_wires.py": "never_ends",
    "ops/test_processes.py": "both_ends_of_long_output",
    "ops/test_search_datasources.py": "cannot_be_read or thousandth",
    "ops/test_views.py": "long_file or many",
    "ops/test_web.py": "endless_429s or redirects_end or sees_a_cut",
    "sdk/test_builtin_tools.py": "is_capped",
    "surfaces/apps/test_promises.py": "only_so_many",
    "surfaces/apps/test_apps.py": "cycle_of_events",
    "surfaces/test_chat.py": "the_history",
    "surfaces/test_export.py": "page_cuts",
    "surfaces/test_undo.py": "large_files",
    "surfaces/web/test_limits.py": "large or bad_body or rate or place or cut_off or 408",
    "surfaces/workbench/test_executor.py": "runaway or bad_requests or fifth_run or clock_stops",
    "system/test_fetching.py": "the_limit",
    "system/test_processes.py": "are_capped",
    "system/test_remote_link.py": "past_the_limit",
    "system/test_remote_server.py": "only_so_many or past_64 or ledger_erases or no_whole_head",
}


def capped(command, seconds, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, preexec_fn=cap, timeout=110, **streams, **options)


@pytest.mark.parametrize("name", CASES)
def test_a_command_names_the_limit_that_it_meets(project, name):
    (command, files), limit = CASES[name]
    for path, content in {"stdin": "", **files}.items():
        if isinstance(content, Path):
            (project.root / path).symlink_to(content)
        elif isinstance(content, Zeros):
            os.truncate(project.write(path, ""), content)
        else:
            project.write(path, content)
    with (project.root / "stdin").open() as stdin:
        place = {"cwd": project.root, "env": project.env, "stdin": stdin}
        done = capped([*FLUX, *command.split()], SECONDS, **place)
    said = re.sub(r"session \S+", "", done.stdout.replace(str(project.folder), ""))
    if done.returncode < 0 or "Traceback" in said or not re.search(limit, said):
        pytest.fail(f"exit {done.returncode}, and not {limit!r}: {said[-400:]}", pytrace=False)


def test_a_value_too_large_to_keep_cannot_be_peeked_at(project):
    project.write("keep.flux", 'flow keep\n  x = repeat("x", 1048577)\n')
    project.write("look.flux", "flow look\n  return peek x\n")
    place = {"cwd": project.root, "env": project.env}
    assert capped([*FLUX, "flow", "run", "keep.flux"], SECONDS, **place).returncode == 0
    looked = capped([*FLUX, "flow", "run", "look.flux", "--session", "last"], SECONDS, **place)
    assert "1 MiB" in looked.stdout


@pytest.mark.parametrize("file", REUSED)
def test_the_suites_own_cases_pass_under_the_caps(file):
    command = [sys.executable, "-m", "pytest", "-q", f"tests/{file}", "-k", REUSED[file]]
    done = capped(command, 6 * SECONDS, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stdout[-2000:]
