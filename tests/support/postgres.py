"""A real PostgreSQL server on loopback, started once for each test process that needs it."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "a-password-that-must-not-show"
# Below the ports that the kernel hands out, and apart from those of the other test processes.
_ports = itertools.count(10_000 + os.getpid() % 400 * 50)


def free_port():
    """One that stays free while its server starts, or is down."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def missing(what):
    """In CI a component that is missing is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


class Postgres:
    def __init__(self, programs):
        self._programs, self._numbers = programs, itertools.count()
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="flux-pg-")), free_port()
        self._url = f"postgresql://flux:{PASSWORD}@127.0.0.1:{self.port}"
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-A", "trust", "-U", "flux", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        options = f"-c listen_addresses=127.0.0.1 -c fsync=off -p {self.port} -k {self._folder}"
        self._run("pg_ctl", "-o", options, "-l", self._folder / "log", "-w", "start")

    def stop(self):
        self._run("pg_ctl", "-m", "fast", "-w", "stop")

    @contextmanager
    def paused(self):
        """Stop the server and each process that serves a client, as a frozen machine would."""
        import psycopg

        main = int((self._folder / "data/postmaster.pid").read_text().split()[0])
        with psycopg.connect(f"postgresql://flux@127.0.0.1:{self.port}/postgres") as db:
            clients = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
            processes = [main, *(pid for (pid,) in db.execute(clients))]

        def send(number):
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(process, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    @contextmanager
    def standby(self, name):
        """The port of another server, which has a database of that name and is in recovery."""
        other = Postgres(self._programs)
        try:
            other.execute(f"CREATE DATABASE {name}")
            other.stop()
            (other._folder / "data/standby.signal").touch()
            other.start()
            yield other.port
        finally:
            other.remove()

    def execute(self, statement):
        import psycopg

        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as db:
            db.execute(statement)

    def new_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return f"{self._url}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)


@pytest.fixture(scope="session")
def postgres():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not any(found):
        missing("PostgreSQL is not installed")
    server = Postgres(Path(next(filter(None, found))).resolve().parent)
    yield server
    server.remove()


@pytest.fixture
def database(postgres, project, monkeypatch):
    """The URL of an empty one. This process and the project's commands share its key."""
    monkeypatch.setenv("FLUX_HOME", str(project.home))
    return postgres.new_database()
