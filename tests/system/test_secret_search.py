"""The search for secret files does not outlive the call that wants it."""

import asyncio
import os
import threading

from flux.system.local import LocalSystem


def test_a_cancelled_search_stops_and_the_next_finds_everything(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/.env").write_text("KEY=1")
    system, scandir, listed = LocalSystem(tmp_path), os.scandir, []
    begun, cancelled = threading.Event(), threading.Event()

    def slowly(folder):
        listed.append(folder)
        begun.set()
        cancelled.wait()
        return scandir(folder)

    async def main():
        search = asyncio.create_task(system.secret_files([], (), quick=False))
        await asyncio.to_thread(begun.wait)
        search.cancel()
        await asyncio.wait([search])
        cancelled.set()

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", slowly)
        asyncio.run(main())
    assert len(listed) == 1
    found = asyncio.run(system.secret_files([], (), quick=False))
    assert ([file.name for file in found.files], found.complete) == ([".env"], True)
