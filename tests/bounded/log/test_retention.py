"""Pruning deletes what was asked for, nothing else, and gives the disk back."""

import os
import time

import pytest

import stanch
from stanch.bounded._log import retention

TABLES = ["executions", "batches", "spans", "calls", "items", "blobs", "blob_uses"]


def log(store, name, *, calls=1, size=100, shared=None):
    with store.execution(name) as run:
        for _ in range(calls):
            with run.span("agent") as span:
                span.tool_call("tool", shared, os.urandom(size))
        run.list("outputs").append(shared)
    return run.id


def names(store):
    return [run.name for run in store.executions()]


def age(store, sql, seconds):
    store._database.write(lambda tx: tx.execute(sql, (time.time() - seconds,)))


def test_nothing_is_deleted_without_a_limit(store):
    log(store, "old")
    age(store, "UPDATE stanch_executions SET ended = ?", 10**9)

    assert store.prune().executions == 0
    assert names(store) == ["old"]


def test_by_count_the_newest_stay(store):
    for name in "abcd":
        log(store, name)

    assert store.prune(max_executions=2).executions == 2
    assert names(store) == ["d", "c"]


def test_age_counts_from_the_end(store):
    log(store, "long")
    log(store, "old")
    age(store, "UPDATE stanch_executions SET started = ?", 9000)
    age(store, "UPDATE stanch_executions SET ended = ? WHERE name = 'old'", 7200)

    store.prune(max_age="1h")

    assert names(store) == ["long"]


@pytest.mark.parametrize("size", [10_000, 100_000])
def test_by_bytes_the_disk_is_given_back(store, size):
    for name in "abcde":
        log(store, name, calls=2_000_000 // size, size=size)
    before = store._database.size_bytes()

    pruned = store.prune(max_bytes="5MB")

    after = store._database.size_bytes()
    assert names(store) == ["e", "d"]
    assert after < 5_500_000 < 10_000_000 < before
    assert pruned.freed_bytes == pytest.approx(before - after, rel=0.05)
    for run in store.executions():
        assert sum(len(call.result) for call in run.tool_calls()) == 2_000_000


def test_a_shared_value_goes_with_its_last_user(store):
    shared = os.urandom(50_000)
    log(store, "first", shared=shared)
    second = log(store, "second", shared=shared)

    store.prune(max_executions=1)
    assert next(store.load_execution(second).tool_calls()).arguments == shared

    store.prune(max_executions=0)
    for table in TABLES:
        assert store._database.rows(f"SELECT count(*) FROM stanch_{table}") == [(0,)]


def test_pruning_that_is_cut_short_hides_the_run_and_is_finished_later(store, monkeypatch):
    with store.execution("run") as run:
        for _ in range(5):
            run.tool_call("tool")
            run.flush()
    write, steps = store._database.write, iter([True])
    with monkeypatch.context() as patch:
        patch.setattr(retention, "_BATCHES_PER_STEP", 2)
        patch.setattr(store._database, "write", lambda work: next(steps) and write(work))
        with pytest.raises(StopIteration):
            store.prune(max_executions=0)
    left = "SELECT count(*) FROM stanch_batches"
    assert (names(store), store._database.rows(left)) == ([], [(3,)])

    store.prune()

    assert store._database.rows(left) == [(0,)]


def test_a_reader_is_told_when_its_run_is_pruned(store):
    past = store.load_execution(log(store, "run"))
    outputs = past.list("outputs")

    store.prune(max_executions=0)

    for lazy in (past.tool_calls(), past.spans(), past.files(), iter(outputs)):
        with pytest.raises(stanch.StoreError, match="pruned"):
            list(lazy)


def test_a_running_execution_is_pruned_only_on_request(store):
    with store.execution("run") as run, run.span("loop", input="old"):
        for number in range(40):
            with run.span("agent") as span:
                span.tool_call("tool", number, os.urandom(100_000 if number % 2 else 10_000))
            run.list("outputs").append(str(number) * 20_000)
            run.flush()
        store.prune(max_age=0, max_executions=0, max_bytes=0)
        assert len(list(store.load_execution(run.id).tool_calls())) == 40

        store.prune(max_bytes="600kB", running=True)
        run.tool_call("tool", 40)

    past = store.load_execution(run.id)
    kept = [call.arguments for call in past.tool_calls()]
    assert kept == list(range(kept[0], 41))
    assert past.is_pruned
    assert 400_000 < past.stored_bytes < 610_000
    assert [span.name for span in past.spans()] == ["loop", *["agent"] * (len(kept) - 1)]
    assert past.list("outputs") == [str(number) * 20_000 for number in range(40)]


def test_a_run_can_hold_itself_to_a_size(store):
    with store.execution("run", max_bytes="2MB") as run:
        for number in range(1500):
            run.tool_call("tool", number, os.urandom(10_000))

    past = store.load_execution(run.id)
    kept = [call.arguments for call in past.tool_calls()]
    assert kept == list(range(kept[0], 1500))
    assert 900_000 < past.stored_bytes < 2_200_000


def test_a_run_can_hold_itself_to_an_age(store, monkeypatch):
    monkeypatch.setattr(retention, "_TRIM_SECONDS", 0)
    with store.execution("run", max_age="1h") as run:
        run.tool_call("old")
        run.flush()
        age(store, "UPDATE stanch_batches SET written = ?", 7200)
        run.tool_call("new")

    assert [call.name for call in store.load_execution(run.id).tool_calls()] == ["new"]


def test_another_process_can_expire_histories(store, store_url):
    store.history("kept").append({"role": "user", "content": "hi"})
    store.history("brief", ttl=0.01).append({"role": "user", "content": "hi"})
    time.sleep(0.05)

    with stanch.open_store(store_url) as other:
        assert other.prune().expired > 0
        assert other.prune().expired == 0
    assert len(store.history("kept")) == 1
