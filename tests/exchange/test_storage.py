import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from flux.exceptions import ConfigurationError, UserError
from flux_exchange.problems import Problem
from flux_exchange.storage import rotation, tables
from flux_exchange.storage.database import Database
from flux_exchange.storage.keys import make_key_file
from flux_exchange.storage.migrations import VERSION_TABLE, migrate
from flux_exchange.storage.vault import Vault, sealed_tables
from tests.support.exchange import exchange
from tests.support.postgres import PASSWORD

VALUES = {f"name-{number:03}": f"secret-{number}".encode() for number in range(120)}


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/exchange.db"
    return request.getfixturevalue("database")


class Store:
    """As a running server holds it, with more credentials than a batch of a rotation."""

    def __init__(self, database, key_file):
        self.database, self.key_file = database, key_file
        database.prepare(migrate)
        self.vault = database.prepare(Vault.of, key_file, may_make_key=True)
        row = {"id": "c", "tenant": "t", "connector": "kiln", "label": "default"}
        self.execute(tables.connections.insert(), row)
        rows = [
            {"connection": "c", "name": n, "sealed": self.seal(n, v)} for n, v in VALUES.items()
        ]
        self.execute(tables.credentials.insert(), rows)

    def execute(self, *statement):
        self.database.prepare(lambda db: db.execute(*statement))

    def seal(self, name, value):
        return self.vault.seal(value, f"credentials/c/{name}")

    def put(self, name, sealed):
        self.execute(tables.credentials.update().filter_by(name=name).values(sealed=sealed))

    def restarted(self):
        return self.database.prepare(Vault.of, self.key_file)

    def read(self, vault):
        rows = self.database.prepare(lambda db: db.execute(select(tables.credentials)).all())
        return {row.name: vault.open(row.sealed, f"credentials/c/{row.name}") for row in rows}


@pytest.fixture
def store(url, tmp_path):
    with closing(Database(url)) as database:
        yield Store(database, tmp_path / "exchange.key")


@contextmanager
def after_the_first_batch_is_read(monkeypatch, act):
    replace, acts = rotation._replace, [act]

    def replace_late(db, table, fresh):
        if table is tables.credentials and acts:
            acts.pop()(db)
        return replace(db, table, fresh)

    with monkeypatch.context() as patch:
        patch.setattr(rotation, "_replace", replace_late)
        yield


def test_the_migrations_give_the_tables_and_a_newer_schema_is_refused(url):
    def differences(db):
        context = MigrationContext.configure(db, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, tables.metadata)

    with closing(Database(url)) as database, closing(Database(url)) as other:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda each: each.prepare(migrate), [database, other]))
        assert database.prepare(differences) == []
        later = f"UPDATE {VERSION_TABLE} SET version_num = '9999'"
        database.prepare(lambda db: db.exec_driver_sql(later))
        with pytest.raises(ConfigurationError, match="schema 9999, from a newer Flux"):
            database.prepare(migrate)


@pytest.mark.parametrize("table", sealed_tables(), ids=str)
def test_a_sealed_table_says_how_its_addresses_are_made(table):
    address = table.info["address"].format_map({column.name: "x" for column in table.c})
    assert address.startswith(f"{table.name}/x")


def test_a_rotation_keeps_values_fingerprints_and_a_write_that_overtakes_it(store, monkeypatch):
    def write(db):
        changed = tables.credentials.update().filter_by(name="name-000")
        db.execute(changed.values(sealed=store.seal("name-000", b"changed")))

    old_keys, fingerprint = store.key_file.read_text(), store.vault.fingerprint(b"input")
    with after_the_first_batch_is_read(monkeypatch, write):
        rotation.rotate(store.database, store.key_file)
    assert rotation.prune(store.database, store.key_file) == 1

    assert old_keys not in store.key_file.read_text()
    for vault in (store.vault, store.restarted()):
        assert store.read(vault) == VALUES | {"name-000": b"changed"}
        assert vault.fingerprint(b"input") == fingerprint
    store.key_file.write_text(old_keys)
    with pytest.raises(ConfigurationError, match="wrong key file for this database"):
        store.restarted()


def test_a_rotation_that_is_cut_short_leaves_everything_readable(store, monkeypatch):
    def crash(db):
        raise KeyboardInterrupt

    with after_the_first_batch_is_read(monkeypatch, crash), pytest.raises(KeyboardInterrupt):
        rotation.rotate(store.database, store.key_file)
    assert store.read(store.vault) == store.read(store.restarted()) == VALUES
    rotation.prune(store.database, store.key_file)
    assert store.read(store.restarted()) == VALUES


def test_a_value_in_another_row_does_not_open_and_keeps_the_old_keys(store):
    store.put("name-001", store.seal("name-002", b"moved"))
    with pytest.raises(Problem, match="cannot be decrypted"):
        store.read(store.vault)
    for change in (rotation.rotate, rotation.prune):
        with pytest.raises(UserError, match=r"1 of the values .* credentials/c/name-001"):
            change(store.database, store.key_file)
    assert len(store.key_file.read_text().split()) == 2


def test_accounts_are_kept_journalled_and_revoked(url, tmp_path):
    soon = int(time.time()) + 60
    with exchange(tmp_path, database=url) as e:
        agent = e.account("agent")
        asked = [("agent", soon), ("a b", soon), ("a\n", soon), ("a", 1), ("a", soon * 1000)]
        made = [
            e.http.post("/api/service-accounts", json={"id": i, "expires_at": t}) for i, t in asked
        ]
        assert [reply.status_code for reply in made] == [409, 422, 422, 422, 422]
        assert agent.get("/api/session").json()["principal"]["kind"] == "service_account"
        for file in filter(Path.is_file, tmp_path.iterdir()):
            assert file.stat().st_mode & 0o777 == 0o600
            assert agent.token[5:].encode() not in file.read_bytes()

        assert e.http.delete("/api/service-accounts/a%00b").status_code == 400
        assert e.http.get(f"/api/changes?before={2**70}").status_code == 400
        assert e.http.get(f"/api/changes?before={2**40}").status_code == 200
        assert e.http.delete("/api/service-accounts/agent").status_code == 204
        assert agent.get("/api/session").status_code == 401
        last, first = e.http.get("/api/changes").json()["changes"]
        assert [(each["principal"], each["action"], each["target"]) for each in (first, last)] == [
            ("user:local", "service_account.create", "agent"),
            ("user:local", "service_account.delete", "agent"),
        ]
        assert e.http.get(f"/api/changes?before={last['id']}").json() == {"changes": [first]}


def test_a_database_has_one_server_and_upkeep_may_go_on_beside_it(url, tmp_path):
    with exchange(tmp_path, database=url) as e:
        refused = pytest.raises(ConfigurationError, match="another Exchange is serving it")
        with refused, exchange(tmp_path, database=url):
            pass
        with closing(Database(url)) as upkeep:
            assert rotation.rotate(upkeep, e.deployment.key_file) == 1
        assert e.http.get("/health").status_code == 200
    with exchange(tmp_path, database=url) as e:
        assert e.http.get("/health").status_code == 200


def test_it_fails_closed_while_postgres_is_away_and_then_goes_on(
    postgres, database, tmp_path, caplog
):
    with exchange(tmp_path, database=database) as e:
        agent = e.account()
        postgres.stop()
        try:
            assert [agent.get(path).status_code for path in ("/health", "/api/session")] == [
                503
            ] * 2
            with pytest.raises(ConfigurationError, match="cannot use the database") as refusal:
                exchange(tmp_path, database=database).__enter__()
        finally:
            postgres.start()
        assert agent.get("/api/session").status_code == 200
        with pytest.raises(ConfigurationError, match="another Exchange"):
            exchange(tmp_path, database=database).__enter__()
    assert "failed" in caplog.text
    assert PASSWORD not in caplog.text + str(refusal.value)


@pytest.mark.parametrize(
    "url", ["postgresql://u:s3cret@x@127.0.0.1/d", "postgresql://u:s3cret", "s3cret", "sqlite://"]
)
def test_a_malformed_database_is_refused_without_being_shown(url):
    with pytest.raises(ConfigurationError, match="must be postgresql://") as refusal:
        Database(url)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("use", [make_key_file, lambda file: Database(f"sqlite:///{file}")])
def test_a_file_that_is_not_private_is_refused_and_not_repaired(tmp_path, use):
    (tmp_path / "tree/.git").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "target")
    (tmp_path / "wide").touch()
    (tmp_path / "wide").chmod(0o640)
    for name, said in {"tree/a/b": "git tree", "link": "symbolic link", "wide": "chmod"}.items():
        with pytest.raises(ConfigurationError, match=said):
            use(tmp_path / name)
    assert {file.name for file in tmp_path.rglob("*")} == {"tree", ".git", "link", "wide"}
    assert (tmp_path / "wide").stat().st_mode & 0o777 == 0o640
