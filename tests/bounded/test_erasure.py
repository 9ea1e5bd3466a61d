"""`store.forget` removes all of one user's data and nothing of anyone else's."""

import asyncio
import lzma
import random
import sqlite3
import uuid
from contextlib import closing

import pytest

import stanch
from stanch.bounded import _erasure
from support.manual import ROOT
from support.stores import contents, fill


def files_of(path):
    return b"".join(each.read_bytes() for each in path.parent.glob(path.name + "*"))


def test_one_user_is_forgotten_and_shared_values_stay_whole(store):
    shared = random.Random(1).randbytes(100_000)
    for key in ("ann", "ann2", "bob"):
        fill(store, key, shared)

    forgotten = store.forget("ann")

    assert (forgotten.histories, forgotten.sessions, forgotten.executions) == (1, 1, 1)
    assert contents(store, "ann") == []
    assert contents(store, "ann2") == contents(store, "bob") == [shared] * 3
    assert list(store.histories()) == [key for _, key in store.sessions()] == ["ann2", "bob"]
    assert not store.forget("ann")


@pytest.mark.parametrize("seed", range(3))
def test_no_trace_stays_in_the_file_or_its_log(tmp_path, seed):
    """Random bytes do not compress, so they stand in the file as they are."""
    chance, path = random.Random(seed), tmp_path / "store.db"
    secrets = {"ann@example.com": [], "bob@example.com": []}
    with stanch.open_store(path) as store, stanch.open_store(path) as other_process:
        for _ in range(40):
            key = chance.choice(list(secrets))
            secrets[key].append(chance.randbytes(chance.choice([40, 3000, 50_000])))
            fill(store, key, secrets[key][-1])
        assert list(other_process.histories())
        assert all(each[:16] in files_of(path) for each in secrets["ann@example.com"][-1:])

        store.forget("ann@example.com")

        left = files_of(path)
        assert b"ann@example.com" not in left
        pieces = [each[at : at + 16] for each in secrets["ann@example.com"] for at in (0, 24)]
        assert not [each for each in pieces if each in left]
        assert list(other_process.history("bob@example.com")) == secrets["bob@example.com"]


def test_reader_that_keeps_the_log_alive_is_an_error_that_a_second_call_mends(tmp_path):
    path = tmp_path / "store.db"
    with stanch.open_store(path, timeout=0.3) as store:
        fill(store, "ann@example.com", "text")
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM stanch_histories").fetchall()
            with pytest.raises(stanch.StoreError, match="traces are still in the file"):
                store.forget("ann@example.com")

        store.forget("ann@example.com")
        assert b"ann@example.com" not in files_of(path)


@pytest.mark.parametrize(
    "key", [7, 1.5, uuid.UUID(int=7), ("tenant", -7, uuid.UUID(int=7))], ids=repr
)
def test_a_key_is_the_same_as_its_text(store, key):
    store.history(str(key)).append("text")
    with stanch.SessionMap(store=store) as sessions:
        sessions[key] = "text"
    store.execution("run", key=key).end()
    assert [each for _, each in store.sessions()] == [key]

    forgotten = store.forget(str(key))

    assert (forgotten.histories, forgotten.sessions, forgotten.executions) == (1, 1, 1)


@pytest.mark.parametrize("key", [None, b"ann", "x" * 2000], ids=range(3))
def test_a_bad_key_is_refused_before_anything_is_deleted(store, key):
    fill(store, "ann", "text")

    with pytest.raises((TypeError, ValueError), match="A key"):
        store.forget("ann", key)

    assert contents(store, "ann") == ["text"] * 3


def test_session_in_memory_is_not_saved_again(store):
    with stanch.SessionMap(store=store) as sessions:
        sessions["ann"], sessions["bob"] = "hers", "his"
        assert asyncio.run(store.aforget("ann")).sessions == 1
        assert "ann" not in sessions

    assert [key for _, key in store.sessions()] == ["bob"]


@pytest.mark.parametrize("key", [("ann", b"x"), "(b'x',)", "([],)", "(", "(" * 900], ids=range(5))
def test_a_key_that_no_session_can_have_is_forgotten_elsewhere(store, key):
    fill(store, "bob", "text")
    store.execution("run", key=key).end()

    assert store.forget(key).executions == 1


def test_session_that_is_read_just_before_its_row_goes_does_not_come_back(store, monkeypatch):
    fill(store, "ann", "secret")
    delete, read = _erasure.delete_sessions, []
    with stanch.SessionMap(store=store) as sessions:

        def read_and_delete(*arguments):
            read.append(sessions.get("ann"))
            return delete(*arguments)

        monkeypatch.setattr(_erasure, "delete_sessions", read_and_delete)
        store.forget("ann")

    assert (read, contents(store, "ann")) == (["secret", None], [])


def test_what_is_queued_is_forgotten_and_a_run_that_goes_on_can_be_forgotten_again(store):
    with store.execution("run") as run:
        run.tag("ann")
        run.tag("thread-1")
        run.tool_call("tool", result="before")
        assert store.forget("ann").executions == 1
        run.tool_call("tool", result="after")

    [past] = store.executions(key="ann")
    assert [call.result for call in past.tool_calls()] == ["after"]
    assert past.keys() == ["ann", "thread-1"]
    assert store.forget("thread-1").executions == 1
    assert list(store.executions()) == []


def test_one_execution_is_deleted(store):
    with store.execution("kept") as kept, store.execution("deleted", key="ann") as deleted:
        pass

    store.delete_execution(deleted.id)

    assert [run.id for run in store.executions()] == [kept.id]
    assert store._database.rows("SELECT * FROM stanch_execution_keys") == []
    with pytest.raises(LookupError):
        asyncio.run(store.adelete_execution(deleted.id))


def test_listings_skip_what_has_expired_and_span_pages(store, pass_time):
    store.history("brief", ttl="1h").append("text")
    with stanch.SessionMap(store=store, name="carts") as carts:
        for number in range(501):
            carts[number] = number
    pass_time(7200)

    assert list(store.histories()) == list(store.sessions("other")) == []
    assert sorted(store.sessions("carts")) == [("carts", number) for number in range(501)]


def test_store_of_version_1_gains_keys_and_loses_nothing(tmp_path):
    path = tmp_path / "v1.db"
    path.write_bytes(lzma.decompress((ROOT / "tests/fixtures/store-v1.db.xz").read_bytes()))
    with stanch.open_store(path) as store:
        before = [(run.id, run.keys(), len(list(run.spans()))) for run in store.executions()]
        assert before
        assert not store.forget("ann")
        fill(store, "ann", "text")
        assert store.forget("ann").executions == 1

        assert [
            (run.id, run.keys(), len(list(run.spans()))) for run in store.executions()
        ] == before
