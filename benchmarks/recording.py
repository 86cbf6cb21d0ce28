"""What recording a command's changes costs, beside `git status` in the same repository."""

import asyncio
import subprocess
import time
from pathlib import Path

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.system.local import LocalSystem

FILES_IN_A_FOLDER = 20
LINES = "value = 'some text that stands for source code'\n" * 40


def measure(bench: Bench) -> list[Row]:
    small, large = (_measure(bench, files) for files in (10_000, 100_000))
    return [
        Row(
            "Recording a command that changes nothing, among 10,000 files",
            "ms",
            small["each"],
            "`git status`",
            small["git"],
            Target(4, of_peer=True),
        ),
        Row("The same, for a session's first", "ms", small["first"], target=Target(1000)),
        Row(
            "The same among 100,000 files",
            "ms",
            large["each"],
            "10,000 files",
            small["each"],
            Target(12, of_peer=True),
        ),
        Row("The same, for a session's first", "ms", large["first"], target=Target(12_000)),
    ]


def _measure(bench: Bench, files: int) -> Sample:
    root = bench.workspace / str(files)
    for index in range(files // FILES_IN_A_FOLDER):
        folder = root / f"package-{index // 50}/folder-{index}"
        folder.mkdir(parents=True)
        for file in range(FILES_IN_A_FOLDER):
            (folder / f"module_{file}.py").write_text(LINES)
    time.sleep(1.1)  # Git reads a file again if it is as new as the index.
    author = ("-c", "user.name=Flux", "-c", "user.email=flux@example.com")
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "Start")):
        _git(root, *arguments)
    (sample,) = medians(lambda: asyncio.run(_commands(root, bench.workspace / "home")), rounds=3)
    return sample


async def _commands(root: Path, home: Path) -> Sample:
    system, sample = LocalSystem(root, [home]), {}
    for name in ("first", "each"):
        since = time.perf_counter()
        found = await system.changes_since(await system.snapshot(durable=True))
        sample[name] = (time.perf_counter() - since) * 1000
        expect("the changes", found.paths, ())
    await system.aclose()
    since = time.perf_counter()
    _git(root, "status")
    return sample | {"git": (time.perf_counter() - since) * 1000}


def _git(root: Path, *arguments: str) -> None:
    subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)
