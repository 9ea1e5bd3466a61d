"""Transactions, migrations and forks, on both engines."""

import asyncio
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import stanch
from stanch.bounded._db.database import TableGroup
from stanch.bounded._db.engine import from_text, to_key
from stanch.guard._loops import off_loop

CREATE = ["CREATE TABLE stanch_notes (id {serial}, name {key}, data {blob})"]
NOTES = TableGroup("notes", [CREATE])


@pytest.fixture
def database(store):
    store._database.require(NOTES)
    return store._database


def add(database, name):
    database.write(lambda tx: tx.execute("INSERT INTO stanch_notes (name) VALUES (?)", (name,)))


def names(database):
    return [name for (name,) in database.rows("SELECT name FROM stanch_notes ORDER BY id")]


def test_work_that_raises_leaves_nothing(database):
    def work(tx):
        tx.execute("INSERT INTO stanch_notes (name) VALUES ('lost')")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        database.write(work)
    add(database, "kept")

    assert names(database) == ["kept"]


def test_any_string_can_be_a_key(database):
    keys = ["plain", "naïve ?%s'", "nul\0", "\ud800", "\x01\\x00", "\ud83d\ude00", ""]
    for key in keys:
        add(database, to_key(key, "A key"))

    assert [from_text(name) for name in names(database)] == keys
    with pytest.raises(ValueError, match="1,000 bytes"):
        to_key("é" * 501, "A key")


def test_threads_that_lock_before_reading_lose_no_update(database):
    def count(tx):
        tx.lock("notes")
        seen = tx.value("SELECT count(*) FROM stanch_notes")
        tx.execute("INSERT INTO stanch_notes (name) VALUES (?)", (str(seen),))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: database.write(count), range(120)))

    assert names(database) == [str(number) for number in range(120)]


def test_async_work_leaves_the_loop_free(database):
    loop_ran = threading.Event()

    async def main():
        asyncio.get_running_loop().call_soon(loop_ran.set)
        return await off_loop(database.write, lambda tx: loop_ran.wait(60))

    assert asyncio.run(main())


def test_migrations_continue_from_the_stored_version(database, store_url):
    add(database, "old")
    second = TableGroup("notes", [CREATE, ["UPDATE stanch_notes SET name = name || '!'"]])

    for _ in range(2):
        with stanch.open_store(store_url) as newer:
            newer._database.require(second)

    assert names(database) == ["old!"]
    with stanch.open_store(store_url) as older, pytest.raises(stanch.StoreError, match="Upgrade"):
        older._database.require(NOTES)


def test_a_migration_that_fails_changes_nothing(database, store_url):
    add(database, "old")
    broken = TableGroup("notes", [CREATE, ["DELETE FROM stanch_notes", "NONSENSE"]])

    with stanch.open_store(store_url) as newer, pytest.raises(stanch.StoreError):
        newer._database.require(broken)

    assert (names(database), database.versions()["notes"]) == (["old"], 1)


def test_many_can_create_one_store_at_once(store_url):
    def join(number):
        with stanch.open_store(store_url) as store:
            store._database.require(NOTES)
            add(store._database, str(number))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(join, range(6)))

    with stanch.open_store(store_url) as store:
        assert sorted(names(store._database)) == list("012345")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_keeps_writing_after_its_parent_has_closed(database, store_url):
    add(database, "parent")
    (wait_for_child, child_ready), (wait_for_parent, parent_closed) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            add(database, "child")
            os.write(child_ready, b".")
            os.read(wait_for_parent, 1)
            add(database, "child, later")
        finally:
            os._exit(0)
    os.close(child_ready)
    try:
        os.read(wait_for_child, 1)
        add(database, "parent, later")
        database.close()
    finally:
        os.write(parent_closed, b".")
        os.waitpid(child, 0)
        for each in (wait_for_child, wait_for_parent, parent_closed):
            os.close(each)

    with stanch.open_store(store_url) as store:
        assert names(store._database) == ["parent", "child", "parent, later", "child, later"]


def test_deleted_rows_give_their_space_back(database):
    rows = [(os.urandom(100_000),) for _ in range(60)]
    database.write(lambda tx: tx.many("INSERT INTO stanch_notes (data) VALUES (?)", rows))
    database.write(lambda tx: tx.execute("DELETE FROM stanch_notes WHERE id < 60"))

    database.reclaim(thorough=True)

    assert database.size_bytes() < 1_000_000
    assert database.rows("SELECT data FROM stanch_notes") == rows[-1:]


def test_a_closed_store_says_so(database):
    database.close()

    with pytest.raises(stanch.StoreError, match="is closed"):
        names(database)


def test_ctrl_c_at_any_call_of_a_write_leaves_the_store_usable(tmp_path):
    def interrupt(frame, event, argument):
        # Python 3.14 can skip __exit__ after a signal here (python/cpython#148874), as no other does.
        if event == "c_return" and argument.__name__ == "__enter__":
            return
        # Python looks for signals as a function starts, and after one in C has returned.
        if event in ("call", "c_return") and next(events) == point:
            raise KeyboardInterrupt

    with stanch.open_store(tmp_path / "agent.db", timeout=1) as store:
        store._database.require(NOTES)
        for point in itertools.count():  # noqa: B007
            events = itertools.count()
            try:
                sys.setprofile(interrupt)
                add(store._database, "perhaps")
                break
            except KeyboardInterrupt:
                add(store._database, "after")
            finally:
                sys.setprofile(None)

        assert names(store._database).count("after") == point > 10
