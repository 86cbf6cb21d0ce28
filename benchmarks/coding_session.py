"""A ten-turn coding session: its project, its prompts, and the model that plays it.

`python -m benchmarks.coding_session MODEL WORKSPACE PART` plays one half in a process of its own.
"""

import asyncio
import inspect
import os
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.measuring import expect
from flux.built_in import BUILT_IN
from flux.host.host import Host
from flux.journal.records import Finished
from flux.settings.config import flux_home, load_config
from flux.values import Json, Object

_SESSION = "c0d1e5e55100"
_COMMIT = "Wrap the last paragraph too"
_README = "# Memo\n\nFormats plain-text memos. Run the tests with `python -m unittest`.\n"
_MEMO = '''\
"""Format a plain-text memo."""

from wrapping import fill

WIDTH = 72


def format_memo(title, body, width=WIDTH):
    paragraphs = body.split("\\n\\n")
    wrapped = [fill(paragraph, width) for paragraph in paragraphs[:-1]]
    return "\\n\\n".join([title.upper(), *wrapped])
'''
_TESTS = """\
import unittest

from memo import format_memo


class MemoTest(unittest.TestCase):
    def test_every_paragraph_is_kept(self):
        self.assertEqual(format_memo("Hi", "one\\n\\ntwo"), "HI\\n\\none\\n\\ntwo")
"""
_NEW_TEST = """
    def test_a_long_line_is_wrapped(self):
        self.assertEqual(format_memo("Hi", "one two", width=4), "HI\\n\\none\\ntwo")
"""
_THOUGHT = "I should look at what the user asks for, and check it before I answer. " * 4
_ANSWER = "Here is what I found and did, with the files and lines that it concerns. " * 8


class Turn(NamedTuple):
    prompt: str
    replies: list[list[Object]]
    """The calls of each reply that comes before the answer."""


def _call(name: str, **input: Json) -> Object:
    return {"name": name, "input": input}


def _edit(path: str, old: str, new: str) -> Object:
    return _call("edit", path=path, old_string=old, new_string=new)


_RUN_TESTS = _call("proc.run", program=sys.executable, args=["-B", "-m", "unittest"])
TURNS = [
    Turn(
        "What does this project do?",
        [
            [_call("glob", pattern="**/*")],
            [_call("read", path="README.md"), _call("read", path="memo.py")],
        ],
    ),
    Turn(
        "How are long words broken?",
        [[_call("grep", pattern="break_long_words")], [_call("read", path="wrapping.py")]],
    ),
    Turn("Is 72 columns a good default for email?", []),
    Turn(
        "The last paragraph of a memo goes missing. Fix that, and run the tests.",
        [
            [_call("read", path="memo.py"), _call("read", path="test_memo.py")],
            [_edit("memo.py", "paragraphs[:-1]", "paragraphs"), _RUN_TESTS],
        ],
    ),
    Turn(
        "Add a test for wrapping.",
        [[_call("append", path="test_memo.py", content=_NEW_TEST), _RUN_TESTS]],
    ),
    Turn("What have we changed so far?", [[_call("git_status"), _call("git_diff")]]),
    Turn(
        "Does anything still use the quoting module?",
        [[_call("grep", pattern="quoting"), _call("read", path="quoting.py")]],
    ),
    Turn(
        "Mention the default width in the README.",
        [
            [_call("read", path="README.md")],
            [_edit("README.md", "memos.", "memos, 72 columns wide.")],
        ],
    ),
    Turn("Run the tests once more.", [[_RUN_TESTS]]),
    Turn(
        "Commit it all.",
        [
            [_call("git_status"), _call("git_log", limit=5)],
            [
                _call("git_stage", paths=["README.md", "memo.py", "test_memo.py"]),
                _call("git_commit", message=_COMMIT),
            ],
        ],
    ),
]
PARTS = (TURNS[:5], TURNS[5:])
"""Flux is restarted between them."""


def next_reply(offered: set[str], conversation: str) -> Object:
    """The model's reply, from the names of a request's tools and its messages as JSON.

    It calls only tools that are on offer. It declares at once all that the turn lacks, and in the
    same reply makes its next calls if it has their tools.
    """
    number = max(n for n, turn in enumerate(TURNS) if turn.prompt in conversation)
    left = [
        [call | {"id": f"turn{number}_reply{step}_call{n}"} for n, call in enumerate(calls)]
        for step, calls in enumerate(TURNS[number].replies)
        if f"turn{number}_reply{step}_" not in conversation
    ]
    if not left:
        return {"thought": _THOUGHT, "text": _ANSWER}

    def lacking(calls: list[Object]) -> list[str]:
        names = (call["name"] for call in calls)
        return [BUILT_IN[name].group for name in names if name.replace(".", "_") not in offered]

    calls = [] if lacking(left[0]) else left[0]
    if wanted := sorted({group for later in left for group in lacking(later)}):
        intent = _call("declare_intent", summary=TURNS[number].prompt, capabilities=wanted)
        calls = [intent, *calls]
    return {"thought": _THOUGHT, "calls": calls}


def make_project(workspace: Path) -> None:
    """A git repository with a bug. Two modules of the standard library are its larger files."""
    files = {
        "README.md": _README,
        "memo.py": _MEMO,
        "test_memo.py": _TESTS,
        "pyproject.toml": '[project]\nname = "memo"\nversion = "1.0"\n',
        "wrapping.py": inspect.getsource(textwrap),
        "quoting.py": inspect.getsource(shlex),
    }
    for name, text in files.items():
        (workspace / name).write_text(text, encoding="utf-8")
    _git(workspace, "init", "--initial-branch", "main")
    _git(workspace, "config", "user.name", "Benchmark")
    _git(workspace, "config", "user.email", "benchmark@example.com")
    _git(workspace, "add", ".")
    _git(workspace, "commit", "--message", "Start")


def check_project(workspace: Path) -> None:
    expect("the last commit", _git(workspace, "log", "-1", "--format=%s"), _COMMIT)
    expect("what is not committed", _git(workspace, "status", "--porcelain"), "")


def _git(workspace: Path, *arguments: str) -> str:
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    return subprocess.check_output(["git", *arguments], cwd=workspace, env=env, text=True).strip()


def play_part(model: str, workspace: Path, part: int, environ: Mapping[str, str]) -> None:
    """Play those turns on a new host, as `flux --yes --no-sandbox` would."""
    config = load_config(flux_home(environ), workspace)
    config = replace(config, settings=replace(config.settings, no_sandbox=True))

    async def play() -> None:
        host = Host.configured(workspace, config=config, environ=environ, assume_yes=True)
        async with host:
            for turn in PARTS[part]:
                await host.prepare()
                run = host.start_turn(turn.prompt, session=_SESSION, model=model)
                outcome = await run.execute()
                expect(turn.prompt, (outcome.error, outcome.status), (None, "done"))
                steps = (record for record in run.journal.records if isinstance(record, Finished))
                expect("the failed calls", [s.error for s in steps if s.use and s.error], [])

    asyncio.run(play())


if __name__ == "__main__":
    play_part(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), os.environ)
