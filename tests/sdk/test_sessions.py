import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from flux.exceptions import FluxError, UserError
from flux.sessions import InMemorySession, PostgresSession, Session, SQLiteSession
from tests.support.postgres import PASSWORD

run = asyncio.run


def said(text, role="user"):
    return {"role": role, "content": str(text)}


def calls(*ids):
    return said("", "assistant") | {"tool_calls": [{"id": id, "name": "f"} for id in ids]}


def result(id):
    return said("done", "tool") | {"tool_call_id": id}


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["memory", ":memory:", "file", "postgres"])
def session(request, tmp_path):
    if request.param == "postgres":
        return PostgresSession(request.getfixturevalue("url"))
    if request.param == "memory":
        return InMemorySession()
    return SQLiteSession(tmp_path / "s.db" if request.param == "file" else ":memory:")


def test_a_limit_gives_the_newest_in_order(session):
    items = [said(n) for n in range(5)]
    run(session.add_messages(items))
    assert isinstance(session, Session)
    found = [run(session.get_messages(limit)) for limit in (None, 9, 2, 0)]
    assert found == [items, items, items[3:], []]
    run(session.clear())
    assert run(session.get_messages()) == []


def test_every_key_survives_and_the_callers_changes_do_not(session):
    item = calls("a") | {"content": None, "metadata": {"tags": ["é\0"]}, "mine": 1.5}
    run(session.add_messages([item]))
    (found,) = run(session.get_messages())
    assert found == item
    item["metadata"]["tags"].clear()
    found["metadata"]["tags"].clear()
    assert run(session.get_messages())[0]["metadata"] == {"tags": ["é\0"]}


def test_no_limit_separates_a_call_from_its_result(session):
    chance, items = random.Random(7), []
    for turn in range(12):
        ids = [f"{turn}.{n}" for n in range(chance.randint(1, 3))]
        asking = chance.choice([[calls(*ids)], [calls(id) for id in ids]])
        items += [said(turn), *asking, *map(result, chance.sample(ids, len(ids)))]
    run(session.add_messages(items))
    for limit in range(1, len(items) + 1):
        found = run(session.get_messages(limit))
        asked = {call["id"] for item in found for call in item.get("tool_calls", [])}
        assert asked == {item["tool_call_id"] for item in found if item["role"] == "tool"}
        assert [i for i in items[-limit:] if i["role"] != "tool" or i in found] == found


def test_a_result_with_no_id_goes_with_what_came_before_it(session):
    items = [said("q"), said("", "assistant"), said(1, "tool"), said(2, "tool"), said("next")]
    run(session.add_messages(items))
    assert run(session.get_messages(3)) == items[4:]
    assert run(session.get_messages(4)) == items[1:]


def test_max_messages_drops_a_result_that_outlives_its_call():
    session = InMemorySession(max_messages=2)
    for item in [said("q"), calls("a", "b", "c"), *map(result, "abc"), said("next")]:
        run(session.add_messages([item]))
    assert run(session.get_messages()) == [said("next")]


def test_threads_with_their_own_loops_lose_nothing_and_split_no_list(session):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: run(session.add_messages([said(n), said(n)])), range(20)))
    found = [int(item["content"]) for item in run(session.get_messages())]
    assert found[::2] == found[1::2]
    assert sorted(found[::2]) == list(range(20))


def test_bad_arguments_are_named(session):
    with pytest.raises(UserError, match="limit must be"):
        run(session.get_messages(-1))
    with pytest.raises(UserError, match="list of dicts"):
        run(session.add_messages(said("not in a list")))


def test_a_file_is_private_and_keeps_its_sessions_apart(tmp_path):
    file = tmp_path / "new" / "s.db"
    first, second = SQLiteSession(file), SQLiteSession(str(file), "second")
    run(first.add_messages([said(1)]))
    run(second.add_messages([said(2)]))
    run(second.clear())
    assert run(SQLiteSession(file, first.session_id).get_messages()) == [said(1)]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_list_with_an_item_that_is_not_json_adds_nothing():
    session = SQLiteSession(":memory:")
    with pytest.raises(UserError, match="must be JSON"):
        run(session.add_messages([said(1), said(2) | {"metadata": object()}]))
    assert run(session.get_messages()) == []


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("my notes\n" * 99)
    with pytest.raises(FluxError, match=r"notes\.txt: file is not a database"):
        SQLiteSession(file)
    assert file.read_text() == "my notes\n" * 99


def test_first_uses_at_once_share_one_table_and_keep_their_sessions_apart(database):
    async def add():
        sessions = [PostgresSession(database, name) for name in "abcd"]
        await asyncio.gather(*(each.add_messages([said(each.session_id)]) for each in sessions))
        await sessions[0].clear()

    run(add())
    found = [run(PostgresSession(database, name).get_messages()) for name in "abcd"]
    assert found == [[], [said("b")], [said("c")], [said("d")]]


def test_a_dropped_connection_loses_nothing(url):
    import psycopg

    session = PostgresSession(url)
    with psycopg.connect(url, autocommit=True) as admin:
        for number in range(2):
            run(session.add_messages([said(number)]))
            admin.execute(
                "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
    assert run(session.get_messages()) == [said(0), said(1)]


def test_a_commit_whose_reply_is_lost_is_not_added_twice(url, monkeypatch):
    import psycopg

    session, commit, lost = PostgresSession(url), psycopg.Transaction.__exit__, []
    run(session.add_messages([said(0)]))

    def commit_and_drop(transaction, *error):
        commit(transaction, *error)
        if not lost:
            lost.append(transaction)
            transaction.connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(psycopg.Transaction, "__exit__", commit_and_drop)
    run(session.add_messages([said(1), said(2)]))
    assert lost
    assert run(session.get_messages()) == [said(0), said(1), said(2)]


def test_a_database_that_is_not_there_is_named_without_its_password(url):
    with pytest.raises(FluxError, match=r"sessions in postgresql://flux@.*_typo") as caught:
        run(PostgresSession(f"{url}_typo").get_messages())
    assert PASSWORD not in str(caught.value)
