"""The log's queue is bounded, is written in the background, and keeps nothing once written."""

import asyncio
import gc
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import stanch
from stanch.bounded._log import writer
from support.execution_logs import outline


def test_entries_reach_the_store_without_a_flush(store):
    with store.execution("run") as run:
        run.tool_call("one")
        deadline = time.monotonic() + 60
        while not list(store.load_execution(run.id).tool_calls()):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_closing_the_store_saves_the_queue_and_interrupts_open_runs(store, store_url):
    run = store.execution("run")
    run.tool_call("tool")

    store.close()

    with pytest.raises(stanch.StoreError, match="is closed"):
        run.tool_call("too late")
    with stanch.open_store(store_url) as again:
        past = again.load_execution(run.id)
        assert (past.status, outline(past)) == ("interrupted", [(0, "tool")])


def test_a_slow_store_pushes_back_and_drops_nothing(store, monkeypatch):
    write, gate = store._database.write, threading.Event()
    logged = []

    def produce():
        for number in range(1000):
            run.tool_call("tool", result=[number, "x" * 10_000])
            logged.append(number)

    with store.execution("run") as run, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(
            store._database, "write", lambda *a, **k: gate.wait(60) and write(*a, **k)
        )
        producing = pool.submit(produce)
        deadline = time.monotonic() + 60
        while not store._writer.is_full and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.1)
        held_at = len(logged)
        gate.set()
        producing.result()

    assert 0 < held_at * 10_000 <= writer.QUEUE_BYTES
    assert [call.result[0] for call in store.load_execution(run.id).tool_calls()] == logged


def test_a_full_queue_does_not_block_the_event_loop(store, monkeypatch):
    write, gate = store._database.write, threading.Event()
    opened_by_the_loop = []

    def slow_write(*arguments, **options):
        opened_by_the_loop.append(gate.wait(30))
        return write(*arguments, **options)

    async def main():
        async with store.execution("run") as run:
            monkeypatch.setattr(store._database, "write", slow_write)
            asyncio.get_running_loop().call_soon(gate.set)
            for _ in range(600):
                await run.atool_call("tool", result="x" * 10_000)
        return store.load_execution(run.id)

    assert asyncio.run(main()).tool_call_count == 600
    assert all(opened_by_the_loop)


def test_nothing_that_was_logged_stays_in_memory(tmp_path):
    def held_after(rounds):
        for number in range(rounds):
            with store.execution("short") as short:
                short.list("items").append(number)
            with run.span(f"span {rounds} {number}", input=number) as span:
                span.tool_call("tool", result="x" * 1000)
                run.list(f"list {rounds} {number}").append(number)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    def least_held_after(rounds):
        """sqlite3 forgets its dead cursors 200 at a time, which takes about 15 rounds."""
        return min(held_after(each) for each in [rounds, 4, 4, 4, 4])

    with stanch.open_store(tmp_path / "a.db") as store, store.execution("long") as run:
        tracemalloc.start()
        try:
            warm, later = least_held_after(300), least_held_after(400)
        finally:
            tracemalloc.stop()

    assert (later - warm) / 400 < 50


def test_the_memory_limit_is_raised_at_a_span_with_the_log_whole(store, monkeypatch):
    monkeypatch.setattr("stanch.guard._limits._HOLD_SECONDS", 0)

    def work(run):
        with run:
            run.tool_call("before", result="kept")
            with run.span("refused"):
                pass

    with pytest.raises(stanch.MemoryLimitExceeded):
        work(run := store.execution("run", memory_limit="1MiB"))

    past = store.load_execution(run.id)
    assert (past.status, outline(past)) == ("failed", [(0, "before")])
