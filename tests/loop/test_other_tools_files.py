"""Roles, skills and servers as other tools publish them."""

import asyncio
import json
import sys

import pytest

from flux.host.entrypoints import user_files
from flux.journal.records import Finished
from flux.loop.roles import Role
from flux.services.chat.custom_commands import custom_commands
from flux.settings.config import load_config
from flux.settings.mcp_json import read_mcp_file
from flux.settings.trust import trust
from tests.loop.test_context import commit, host_of, prompt
from tests.support import tracker as tracker_module
from tests.support.project import call, finish, reply
from tests.support.providers import StandIn
from tests.support.tracker import serving, tracker

DELEGATE = 'flow main\n  task(role: "tidy", task: "Go")'
TOKEN = "tracker-token-0123456789"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Tidies code. Use for: imports", "Tidies code. Use for: imports"),
        ('"Says "hi": twice"', 'Says "hi": twice'),
        ("`ruff` fixer\n  for: all", "`ruff` fixer for: all"),
        (">\n  Folded: text\nargument-hint: [a] [b]", "Folded: text"),
        ('Use it:\n<example>\nuser: "a"\nuser: "b" c\n</example>', "Use it: <example>"),
        ("[beta]", "[beta]"),
    ],
)
def test_a_value_that_is_not_yaml_is_text_and_the_other_keys_keep_their_meaning(written, read):
    role = Role("a.md", f"---\ndescription: {written}\ntools:\n- Read # only\n- Grep\n---\nGo")
    assert (role.description, role.tools) == (read, ["Read", "Grep"])


def test_another_tools_key_is_no_misspelling_and_ours_may_be_joined_in_any_way():
    head = "description: a\nallowed-tools: Read\nmode: subagent\ndisallowed-tools: Bash"
    role = Role("a.md", f"---\n{head}\n---\nGo")
    assert (role.tools, role.disallowed_tools) == (None, ["Bash"])


def offered(project, head):
    project.write(
        ".claude/agents/team/t.md", f"---\nname: tidy\ndescription: a: b\n{head}\n---\nGo"
    )
    with StandIn("openai", ["Done"]) as api:
        project.env |= api.env
        assert project.run(DELEGATE, model=api.model).result == "Done"
    return {tool["function"]["name"] for tool in api.requests[0]["tools"]}


def test_a_role_runs_on_its_parents_model_without_the_tools_that_flux_lacks(project, caplog):
    head = "model: Sonnet\ntools: Grep, WebSearch, Bash(git diff:*), mcp__gone__find"
    assert offered(project, head) == {"read_result", "grep"}
    (warning,) = caplog.messages
    assert warning.endswith('"WebSearch", "Bash(git diff:*)", "mcp__gone__find"')


def test_disallowed_tools_are_not_offered(project):
    tools = offered(project, "disallowedTools: Write, Bash(rm:*)")
    assert "read" in tools
    assert not tools & {"write", "edit", "append", "proc_run"}


def test_another_tools_names_may_be_in_any_case_and_are_no_misspellings(project, caplog):
    assert "proc_run" not in offered(project, "disallowedTools: bash")
    tools = offered(project, "tools: bash, read, TodoWrite")
    assert {"proc_run", "read"} <= tools
    assert "read_many" not in tools
    assert caplog.messages[-1].endswith('no such tool: "TodoWrite"')


def test_the_model_sees_descriptions_and_loads_a_skill_however_long(project):
    body = "Step.\n" * 20_000 + "The end."
    project.write(".claude/skills/ship/SKILL.md", f"---\ndescription: Use for: ships\n---\n{body}")
    project.write(".claude/skills/wipe/SKILL.md", "---\ndisable-model-invocation: true\n---\nWipe")
    loads = reply(call("read_skill", skill="ship"), call("read_skill", skill="wipe"))
    with StandIn("openai", [loads, "Done"]) as api:
        project.env |= api.env
        outcome = asyncio.run(project.host().run_turn("Go", model=api.model))
    first, second = api.requests
    system = first["messages"][0]["content"]
    assert "- `ship`: Use for: ships" in system
    assert "Step." not in system
    assert "wipe" not in system
    assert "read_skill" in [tool["function"]["name"] for tool in first["tools"]]
    loaded, refused = (message["content"] for message in second["messages"][-2:])
    assert "read_result" in loaded
    assert loaded.endswith("The end.\n</skill>")
    assert "only the user starts" in refused
    assert asyncio.run(project.host().replay(outcome.session)).result == "Done"


def test_a_users_skill_gives_its_own_files_and_no_others(project):
    (folder := project.home / "skills/mine").mkdir(parents=True)
    for name in ("SKILL.md", "form.md", ".env", "../../private"):
        (folder / name).write_text(f"text of {name}")
    (folder / "link").symlink_to("../../private")
    files = "form.md", ".env", "../../private", "link", str(project.home / "private")
    reads = reply(*(call("read_skill", skill="mine", file=file) for file in files))
    outcome = project.turn(reads, "Done", user_files=lambda glob: user_files(project.home, glob))
    steps = [step for step in project.records(outcome.session, Finished) if step.op == "read_skill"]
    assert len(steps) == len(files)
    assert [step.value for step in steps if not step.error] == ["text of form.md"]


def test_the_files_at_a_repositorys_top_are_found_from_a_package(project):
    for folder, said in (("", "far"), ("pkg/", "near")):
        project.write(f"{folder}.claude/skills/both/SKILL.md", f"---\ndescription: {said}\n---\nGo")
    project.write(".claude/skills/top/SKILL.md", "---\ndescription: Above\n---\nGo")
    project.write(".claude/agents/tidy.md", "---\ndescription: Tidies\n---\nGo")
    project.write(".claude/commands/git/ship.md", "Ship it")
    commit(project.root, "Begin")
    project.root /= "pkg"
    told = prompt(project, read_repository=True)
    assert "- `both`: near\n- `top`: Above" in told
    assert "- `tidy`: Tidies" in told
    assert "Above" not in prompt(project)
    host = host_of(project, read_repository=True)
    run = host.start_flow(host.load(DELEGATE, "f.flux"), {}, model=project.script("Did"))
    assert finish(run).result == "Did"
    with StandIn("openai", ["Done"]) as api:
        project.env |= api.env
        host = host_of(project, read_repository=True)
        finish(host.start_flow(host.load(DELEGATE, "f.flux"), {}, model=api.model))
    assert "search with `..` as the `path`" in api.requests[0]["messages"][0]["content"]
    listed = asyncio.run(custom_commands(host_of(project, read_repository=True)))
    assert listed["/git:ship"] == ("Ship it", "")


def servers(project, **entries):
    text = json.dumps({"mcpServers": entries})
    project.write(".mcp.json", text)
    return text


def test_servers_count_while_that_very_text_is_trusted(project):
    text = servers(project, git={"command": "x", "env": {"A": "${B}"}}, old={"type": "sse"})
    assert load_config(project.home, project.root).plugins == {}
    asked = project.flux("trust", "--yes").stderr
    assert "x as the plugin mcp_git, giving it B, with A=${B}" in asked
    config = load_config(project.home, project.root)
    assert list(config.plugins) == ["mcp_git"]
    assert '"old" is left out' in config.warnings[0]
    project.write(".mcp.json", text + " ")
    assert load_config(project.home, project.root).plugins == {}
    project.write(".mcp.json", "{")
    assert ".mcp.json is left out" in load_config(project.home, project.root).warnings[0]


def test_a_token_that_is_written_in_the_file_is_masked(project):
    headers = {"Authorization": "Bearer w81kq0zmx72lpa"}
    servers(project, wiki={"type": "http", "url": "https://wiki.example/mcp", "headers": headers})
    project.flux("trust", "--yes")
    assert "w81kq0" not in host_of(project).secrets.redact(project.read(".mcp.json"))


def test_variables_are_filled_in_when_a_server_starts(project):
    launch = ["-c", 'exec "$PROGRAM" "$0"', "${NO_SUCH:-" + tracker_module.__file__ + "}"]
    with serving(tracker(project.root), TOKEN) as url:
        project.env |= {"PASS": TOKEN, "AT": url, "PY": sys.executable}
        text = servers(
            project,
            web={"type": "http", "url": "${AT}", "headers": {"Authorization": "Bearer ${PASS}"}},
            local={"command": "sh", "args": launch, "env": {"PROGRAM": "${PY}"}},
            unset={"command": "${NO_SUCH}"},
        )
        trust(project.home, project.root / ".mcp.json", text)
        listed = project.flux("ops")
    assert "mcp_web." in listed.stdout
    assert "mcp_local." in listed.stdout
    assert "needs the variable NO_SUCH" in listed.stderr
    assert "PASS" in load_config(project.home, project.root).key_variables


def test_a_folder_or_a_user_in_mcp_json_is_not_taken_for_a_secret(project):
    env = {"KEY_FILE": "${DATA}/key.json", "AUTHOR": "${USER}", "API_KEY": "${MINE}"}
    project.write(".mcp.json", json.dumps({"mcpServers": {"a": {"command": "a", "env": env}}}))
    assert read_mcp_file(project.root).plugins["mcp_a"].credentials == ["MINE"]
