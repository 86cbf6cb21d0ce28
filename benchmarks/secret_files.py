"""What finding the secret files costs in a repository of 100,000 files."""

import asyncio
import time
from functools import partial

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row
from flux.envelope.secret_files import register_changed, register_secret_files
from flux.secrets.registry import Secrets
from flux.settings.config import default_config
from flux.system.local import LocalSystem

PACKAGES, FOLDERS, FILES = 100, 100, 10
SETTLING_SECONDS = 2.1
"""A folder that has only just changed is listed again by every search."""


def measure(bench: Bench) -> list[Row]:
    for package in range(PACKAGES):
        for index in range(FOLDERS):
            folder = bench.workspace / f"package-{package}/folder-{index}"
            folder.mkdir(parents=True)
            for file in range(FILES):
                (folder / f"module_{file}.py").touch()
        (folder / ".env").write_text(f"API_KEY={_key(package)}\n")
    time.sleep(SETTLING_SECONDS)
    (ours,) = medians(lambda: asyncio.run(_searches(bench)), rounds=3)
    row = partial(Row, unit="ms")
    return [
        row(
            "Finding secret files among 100,000 in 10,000 folders, at the start", ours=ours["start"]
        ),
        row("The same, before the first command", ours=ours["first"]),
        row("The same, after each command", ours=ours["each"]),
    ]


def _key(package: int) -> str:
    return f"tok-4f9a1c77e0b3-{package:03}"


async def _searches(bench: Bench) -> Sample:
    system, policy, secrets = LocalSystem(bench.workspace), default_config().policy, Secrets()
    searches = {"start": register_secret_files, "first": register_changed, "each": register_changed}
    sample = {}
    for name, search in searches.items():
        since = time.perf_counter()
        await search(system, policy, secrets)
        sample[name] = (time.perf_counter() - since) * 1000
    masked = {secrets.redact(_key(package)) for package in range(PACKAGES)}
    expect("the masks of the keys", masked, {"[redacted:API_KEY]"})
    return sample
