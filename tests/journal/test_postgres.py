"""What only a shared server can show: other machines, lost connections, and the commands."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from flux.exceptions import ConfigurationError, JournalError
from flux.host.driver import Driver
from flux.journal.records import Closed, Decided, Opened
from flux.journal.store import Owned
from flux.journal.stores.keys import Keys
from flux.journal.stores.open_store import open_store
from flux.journal.stores.postgres.connection import Connection, without_password
from tests.support.postgres import PASSWORD, free_port
from tests.support.serving import until

OPENED = Opened("flow", "a.flux", "flow a", "a", {}, "tester", "/workspace", "{}")
FLOW = """
flow note
  write(path: "docs/a.txt", content: repeat("line\\n", 400))
  read("docs/a.txt")
"""


def test_a_database_that_cannot_hold_every_character_is_refused(postgres, database):
    with pytest.raises(ConfigurationError, match="is in LATIN1; create the database with"):
        open_store(postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_of_several_hosts_the_primary_is_used(postgres, database):
    with (
        postgres.standby(database.rpartition("/")[2]) as port,
        closing(open_store(database.replace("@", f"@127.0.0.1:{port},"))) as store,
    ):
        store.begin("s", OPENED).release()
        assert [info.session for info in store.runs()] == ["s"]


def test_the_commands_work_on_a_url_and_never_show_its_password(project, database):
    project.env["FLUX_STORE"] = database
    parked = project.flux("flow", "run", project.flow_file(FLOW))
    assert (parked.returncode, "--store postgresql://flux@127" in parked.stderr) == (4, True)
    assert PASSWORD not in parked.stderr
    session = project.json("resume", "last", "--approve")["session"]
    fork = project.json("fork", session, "--at", "read")
    assert fork["result"] == project.json("replay", session)["result"] == "line\n" * 400
    assert len(project.json("sessions", "NOTE", "--op", "wri*", "--path", "**/a.txt")) == 2
    assert project.json("sessions", "--path", "elsewhere") == []
    assert project.flux("sessions", "prune", "--older-than", "0").returncode == 0
    with psycopg.connect(database) as db:
        left = "SELECT count(*) FROM flux.records UNION SELECT count(*) FROM flux.strings"
        assert db.execute(left).fetchall() == [(0,)]


def test_a_run_is_owned_for_as_long_as_its_process_lives(database):
    hold = (
        "import sys; from flux.journal.stores.open_store import open_store as o; s = o(sys.argv[1])"
    )
    hold += "; s.claim('s1', 1); print(flush=True); input()"
    with closing(open_store(database)) as store:
        store.begin("s1", OPENED).release()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", hold, database], **pipes) as other:
            other.stdout.readline()
            with pytest.raises(Owned):
                store.claim("s1", 1)
            other.kill()
        while store.is_owned("s1", 1):
            time.sleep(0.01)
        store.claim("s1", 1).append(Decided("a", 1), sync=True)


def test_a_lost_connection_fails_its_runs_and_not_the_store(postgres, database):
    with closing(open_store(database)) as store:
        lease = store.begin("s1", OPENED)
        postgres.stop()
        postgres.start()
        for _ in range(2):
            with pytest.raises(JournalError, match="cannot write to the store"):
                lease.append(Decided("a", 1), sync=True)
            assert not store.is_owned("s1", 1)
        store.claim("s1", 1).append(Decided("a", 1), sync=True)


def test_a_driver_takes_up_the_runs_that_a_lost_connection_stopped(project, database):
    source = 'flow a\n  append(path: "log", content: "1")\n'

    async def main(store):
        driver = Driver(host := project.host(store=store, assume_yes=True), "test")
        await host.prepare()
        run = host.start_flow(host.load(source, "a.flux"), {})
        with psycopg.connect(database, autocommit=True) as db:
            db.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        await driver.submit(run)
        return [await driver.outcome(run.journal.session, 1) for _ in range(2)]

    with closing(open_store(database)) as store:
        stopped, finished = asyncio.run(main(store))
    assert "cannot write to the store" in stopped.error and "will go on" in stopped.error
    assert (finished.status, project.read("log")) == ("done", "1")


def test_pruning_lets_appends_by_and_keeps_a_value_that_came_back_into_use(database):
    value = Decided("a", "long " * 1000)
    with (
        closing(open_store(database)) as pruner,
        closing(open_store(database)) as slow,
        closing(open_store(database)) as other,
        ThreadPoolExecutor() as threads,
    ):
        old, live = other.begin("old", OPENED), other.begin("live", OPENED)
        old.append(value, sync=False)
        old.append(Closed("done"), sync=True)
        old.release()
        with slow.atomically():
            slow.begin("new", OPENED).append(value, sync=True)
            pruning = threads.submit(pruner.prune, 2**62)
            until(lambda: not other.runs("old"))
            live.append(Decided("b", 1), sync=True)
            assert not pruning.done()
        assert pruning.result().sessions == ["old"]
        assert other.records("new", 1)[1] == value


@pytest.mark.parametrize("password", ["hid?den", "hid#den", "hid[den", "hid%40den", "hid:den"])
def test_no_part_of_a_password_is_in_the_name_of_a_store(database, password):
    with closing(open_store(database.replace(PASSWORD, password) + "?sslmode=disable")) as store:
        assert store.name == database.replace(f":{PASSWORD}", "") + "?sslmode=disable"


@pytest.mark.parametrize("password", ["hid@den", "hid/den", "hid%den"])
def test_a_password_that_would_be_misread_is_refused_unquoted(password):
    with pytest.raises(ConfigurationError, match="malformed") as refused:
        without_password(f"postgresql://flux:{password}@127.0.0.1/runs")
    assert "hid" not in str(refused.value)


def test_a_store_that_is_unreachable_or_newer_is_refused_by_name(project, database):
    away = f"postgresql://flux:{PASSWORD}@127.0.0.1:{free_port()}/runs?password={PASSWORD}"
    refused = project.flux("sessions", "--store", away)
    assert (refused.returncode, PASSWORD in refused.stderr) == (2, False)
    assert "cannot open the store postgresql://flux@127.0.0.1" in refused.stderr
    open_store(database).close()
    with psycopg.connect(database) as db:
        db.execute("UPDATE flux.format SET version = 3")
    with pytest.raises(JournalError, match="upgrade Flux"):
        open_store(database)


def test_a_role_needs_only_its_schema_and_its_defaults_weaken_nothing(database, tmp_path):
    with psycopg.connect(database, autocommit=True) as db:
        db.execute("CREATE ROLE modest LOGIN; CREATE SCHEMA flux AUTHORIZATION modest")
        db.execute("ALTER ROLE modest SET synchronous_commit = off")
        db.execute("ALTER ROLE modest SET default_transaction_isolation = serializable")
    with closing(
        Connection(database.replace("//flux:", "//modest:"), Keys(tmp_path, "s")).db
    ) as db:
        asked = (
            "SELECT current_setting(unnest('{synchronous_commit,transaction_isolation}'::text[]))"
        )
        assert db.execute(asked).fetchall() == [("on",), ("read committed",)]
