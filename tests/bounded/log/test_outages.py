"""Restarts, locks, full disks and bad files end in a retry or a clear error, never in loss."""

import contextlib
import random
import shutil
import sqlite3
import threading

import psycopg
import pytest

import stanch
from stanch.bounded._db import postgres as postgres_engine
from support.execution_logs import numbers, output_of


@pytest.mark.parametrize("crash", [False, True])
def test_postgres_restarts_in_mid_run(postgres, crash):
    with stanch.open_store(postgres.new_url(), timeout=120) as store, store.execution("run") as run:
        restart = threading.Thread(target=postgres.restart, kwargs={"crash": crash})
        count = 0
        while count < 100 or restart.is_alive() or count % 100:
            run.tool_call("tool", count, "x" * 5000)
            run.list("items").append(count)
            if (count := count + 1) == 50:
                restart.start()
            if count % 5 == 0:
                run.flush()
        run.end()

        assert numbers(store, run.id) == list(range(count))
        assert store.load_execution(run.id).list("items") == list(range(count))


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("timeout", [0, 30])
def test_a_commit_whose_answer_is_lost_takes_effect_once(postgres, monkeypatch, arrives, timeout):
    """With no time to retry, the doubt outlives the transaction, and the log must settle it."""
    commit, faults = postgres_engine._Connection.commit, [1]

    def commit_and_hang_up(connection):
        if not faults:
            return commit(connection)
        faults.pop()
        if arrives:
            commit(connection)
        connection.close()
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    with (
        stanch.open_store(postgres.new_url(), timeout=timeout) as store,
        store.execution("run") as run,
    ):
        monkeypatch.setattr(postgres_engine._Connection, "commit", commit_and_hang_up)
        run.tool_call("tool", 1)
        with contextlib.suppress(stanch.StoreError):
            run.flush()
        run.flush()

        assert (numbers(store, run.id), faults) == ([1], [])


def test_a_server_that_stays_down_is_an_error_and_the_queue_is_kept(postgres):
    with stanch.open_store(postgres.new_url(), timeout=0.3) as store, store.execution("run") as run:
        postgres.stop()
        try:
            run.tool_call("tool", 1)
            with pytest.raises(stanch.StoreError, match="server is running"):
                run.flush()
        finally:
            postgres.start()
        with contextlib.suppress(stanch.StoreError):  # from a try that began during the outage
            run.flush()
        run.flush()

        assert numbers(store, run.id) == [1]


def test_a_lock_is_waited_for_and_then_reported_with_nothing_lost(tmp_path):
    path = tmp_path / "a.db"
    with (
        stanch.open_store(path, timeout=0.3) as store,
        contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other,
    ):
        with store.execution("run") as run:
            other.execute("BEGIN IMMEDIATE")
            run.tool_call("tool", 1)
            with pytest.raises(stanch.StoreError, match="keeps it locked"):
                run.flush()
            assert store.load_execution(run.id).status == "running"
            other.execute("ROLLBACK")

        assert numbers(store, run.id) == [1]


def test_new_runs_are_refused_once_an_outage_has_filled_the_queue(tmp_path):
    path = tmp_path / "a.db"
    with (
        stanch.open_store(path, timeout=0.3) as store,
        contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        run = store.execution("run")
        run.tool_call("tool", 1, bytes(3_000_000))
        for refused in (lambda: run.tool_call("tool", 2), lambda: store.execution("another")):
            with pytest.raises(stanch.StoreError, match="queue is kept"):
                refused()
        other.execute("ROLLBACK")
        run.end()

        assert [numbers(store, past.id) for past in store.executions()] == [[1]]


def test_a_full_disk_stops_the_caller_and_loses_nothing(tmp_path, python):
    source = """
        import os, resource, sys, stanch
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
        with stanch.open_store(sys.argv[1]) as store, store.execution("run") as run:
            try:
                for number in range(5000):
                    run.tool_call("tool", number, os.urandom(10_000))
            except stanch.StoreError as error:
                print(run.id, number, error)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    """
    id, accepted, message = output_of(python(source, tmp_path / "a.db")).split(maxsplit=2)

    assert "free space" in message
    with stanch.open_store(tmp_path / "a.db") as store:
        assert numbers(store, id) == list(range(int(accepted)))


def test_damage_is_an_error_and_never_a_wrong_value(tmp_path):
    path, chance = tmp_path / "a.db", random.Random(1)
    results = [chance.randbytes(size) for size in [8000, 30_000] * 10]
    with stanch.open_store(path) as store, store.execution("run") as run:
        for result in results:
            run.tool_call("tool", result=result)
    whole = path.read_bytes()

    damaged = [whole[: len(whole) // 2]]
    for result in results[:4]:
        at = max(whole.find(result[100:110]), whole.find(result[4000:4010]))
        damaged.append(whole[:at] + b"damage" + whole[at + 6 :])
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(stanch.StoreError, match="damaged"), stanch.open_store(path) as store:
            [call.result for call in store.load_execution(run.id).tool_calls()]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_file_that_has_gone_is_an_error_until_it_is_back(tmp_path, is_replaced):
    folder, away = tmp_path / "here", tmp_path / "away"
    with stanch.open_store(folder / "agent.db") as store, store.execution("loop") as run:
        folder.rename(away)
        if is_replaced:
            stanch.open_store(folder / "agent.db").close()
        run.tool_call("read", result="kept")
        for write in (run.flush, lambda: store.history("a").append("hi")):
            with pytest.raises(stanch.StoreError, match="deleted, moved or replaced"):
                write()
        shutil.rmtree(folder, ignore_errors=True)
        away.rename(folder)

    with stanch.open_store(folder / "agent.db") as store:
        assert [call.result for call in store.load_execution(run.id).tool_calls()] == ["kept"]
