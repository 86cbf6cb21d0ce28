"""A scratch workspace and Flux home, reached through the command or through the host."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import msgspec

from flux.host.flux import Flux
from flux.host.host import Host
from flux.journal.stores.sqlite import SQLiteStore
from flux.settings.config import load_config
from flux.system.local import LocalSystem
from tests.support import forking

FLUX = forking.FLUX


def call(name, **input):
    return {"name": name, "input": input}


def reply(*calls):
    return {"calls": list(calls)}


INTENT = reply(
    call("declare_intent", summary="Work", capabilities=["workspace.read", "workspace.write"])
)


def finish(run):
    return asyncio.run(run.execute())


class OpenHost(Host, Flux):
    """Both faces of one host: the methods that a program calls, and what a surface sees."""

    @property
    def _host(self):
        return self

    def resume(self, run, *args, **options):
        """A program names a session, and a surface gives a run's row."""
        return (Flux if isinstance(run, str) else Host).resume(self, run, *args, **options)


class Project:
    def __init__(self, folder: Path):
        self.folder = folder.resolve()
        self.root, self.home = self.folder / "workspace", self.folder / "home"
        self.root.mkdir()
        self.home.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "FLUX_HOME": str(self.home),
            "FLUX_MAX_RETRIES": "0",
        }
        self.store = SQLiteStore(self.home)

    def rewritten(self, session, old, new):
        """A sealed copy of a session's first run, with this change to its later records' JSON."""
        opened, *rest = self.store.records(session, 1)
        lease = self.store.begin("rewritten", opened)
        for record in rest:
            text = msgspec.json.encode(record).decode().replace(old, new)
            lease.append(msgspec.json.decode(text, type=type(record)), sync=False)
        lease.release()
        return "rewritten"

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def read(self, path):
        return (self.root / path).read_bytes().decode()

    def files(self):
        # Unlike `rglob`, `walk` passes over a folder that a running flow has just removed.
        found = (Path(at, name) for at, _, names in os.walk(self.root) for name in names)
        contents = {}
        for file in filter(Path.is_file, found):
            with suppress(FileNotFoundError):  # A running flow has renamed its temporary file.
                contents[str(file.relative_to(self.root))] = file.read_bytes()
        return contents

    def configure(self, toml):
        (self.home / "config.toml").write_text(dedent(toml))

    def script(self, *replies):
        """The name of a model that gives these replies."""
        file = self.folder / "script.json"
        file.write_text(json.dumps(replies))
        return f"mock/{file}"

    def flow_file(self, source):
        file = self.folder / "test.flux"
        file.write_text(dedent(source).lstrip("\n"))
        return str(file)

    def flux(self, *args, input=None, cwd=None):
        done = forking.run(args, cwd or self.root, self.env, input)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *args):
        return json.loads(self.flux(*args, "--json").stdout)

    def host(self, **options):
        defaults = {
            "workspace": self.root,
            "system": LocalSystem(self.root, hidden=[self.home], environ=self.env),
            "store": self.store,
            "config": load_config(self.home, self.root),
            "caller": "tester",
            "environ": self.env,
        }
        return OpenHost(**defaults | options)

    def run(self, source, inputs=None, *, session=None, model=None, entry=None, **options):
        host = self.host(**options)
        program = host.load(dedent(source).lstrip("\n"), "test.flux")
        return finish(
            host.start_flow(program, inputs or {}, session=session, model=model, entry=entry)
        )

    def turn(self, *replies, session=None, loop=None, **options):
        host = self.host(**options)
        program = loop and host.load(dedent(loop), "loop.flux")
        return finish(
            host.start_turn("Go", session=session, model=self.script(*replies), loop=program)
        )

    def resume(self, session, answer=None, *, step=None, **options):
        host = self.host(**options)
        return finish(host.resume(host.store.runs(session)[-1], answer, step=step))

    def records(self, session, kind=object):
        runs = self.store.runs(session)
        every = (record for info in runs for record in self.store.records(info.session, info.run))
        return [record for record in every if isinstance(record, kind)]

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.home.glob("journal.sqlite*"))
