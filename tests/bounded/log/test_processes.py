"""Kills, forks, signals, exits and many writers at once lose nothing that was flushed."""

import contextlib
import multiprocessing
import random
import sqlite3
import time

import pytest

import stanch
from support.execution_logs import numbers, output_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


VICTIM = """
    import os, random, sys, time, stanch
    chance = random.Random(sys.argv[2])
    flush_rate = chance.choice([0, 0, 0.02, 0.3])
    with stanch.open_store(sys.argv[1]) as store, store.execution("victim") as run:
        print(run.id, flush=True)
        items = run.list("items")
        for number in range(10**9):
            with run.span("agent") as span:
                span.tool_call("tool", number, str(number) * chance.choice([1, 2000, 20_000]))
            items.append(number)
            if is_flushed := chance.random() < flush_rate:
                run.flush()
            os.write(1, f"{number} {time.monotonic()} {is_flushed:d}\\n".encode())
            time.sleep(0.002)
"""


@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.soak)])
def test_a_kill_loses_nothing_flushed_and_at_most_the_last_second(store_url, python, kills):
    chance = random.Random(7)
    for seed in range(kills):
        victim = python(VICTIM, store_url, seed)
        id = victim.stdout.readline().strip()
        assert id, victim.stderr.read()
        time.sleep(1.6 if seed == 1 else chance.uniform(0, 2))
        victim.kill()
        victim.wait()
        logged = [line.split() for line in victim.stdout]

        with stanch.open_store(store_url) as store:
            past = store.load_execution(id)
            calls = list(past.tool_calls())
            items = list(past.list("items"))
            assert past.status == "interrupted"
            assert [call.arguments for call in calls] == list(range(len(calls)))
            assert all(call.result.startswith(str(call.arguments)) for call in calls)
            assert items == list(range(len(items)))
            assert len(calls) - 1 <= len(items) <= len(calls)
        for _, moment, is_flushed in logged[len(items) :]:
            assert is_flushed == "0"
            assert float(logged[-1][1]) - float(moment) < 1
    if "://" not in store_url:
        with contextlib.closing(sqlite3.connect(store_url)) as raw:
            assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_eight_processes_write_at_once(store_url, python):
    source = """
        import sys, stanch
        open_store = stanch.open_store
        print(flush=True)
        sys.stdin.read()
        with open_store(sys.argv[1]) as store, store.execution("writer") as run:
            for number in range(400):
                run.tool_call("tool", number, str(number) * 8000)  # the large ones are shared
                if number % 10 == 0:
                    run.flush()
                if number % 100 == 99:
                    store.prune(max_age="1h")
        print(run.id)
    """
    writers = [python(source, store_url) for _ in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdin = None

    ids = [output_of(writer).strip() for writer in writers]

    with stanch.open_store(store_url) as store:
        for id in ids:
            calls = [
                (call.arguments, call.result) for call in store.load_execution(id).tool_calls()
            ]
            assert calls == [(number, str(number) * 8000) for number in range(400)]


def test_forked_children_share_the_store_and_the_run(store):
    def work(child):
        for number in range(20):
            with run.span("child") as span:
                span.tool_call("tool", [child, number])
            items.append([child, number])
        store.execution("of a child").tool_call("neither ended nor flushed", child)

    with store.execution("run") as run, run.span("parent"):
        items = run.list("items")
        items.append([-1, 0])
        run.tool_call("queued at the fork", [-1, 0])
        children = [
            multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(3)
        ]
        for child in children:
            child.start()
        for child in children:
            child.join(120)
        expected = [[-1, 0], *([child, number] for child in range(3) for number in range(20))]
        assert sorted(items) == expected

    assert sorted(numbers(store, run.id)) == expected
    assert (
        len(list(next(s for s in store.load_execution(run.id).spans() if not s.depth).children()))
        == 60
    )
    assert sorted(numbers(store, own.id) for own in store.executions("of a child")) == [
        [0],
        [1],
        [2],
    ]


def test_forking_beside_a_busy_thread_is_safe_and_a_child_ends_nothing(store_url, python):
    source = """
        import os, sys, threading, stanch
        with stanch.open_store(sys.argv[1]) as store, store.execution("run") as run, run.span("top"):
            def busy():
                for number in range(300):
                    run.list("busy").append(number)
                    run.flush()
            (thread := threading.Thread(target=busy)).start()
            for number in range(8):
                if (child := os.fork()) == 0:
                    run.tool_call("child", number)
                    sys.exit(0)
                assert os.waitpid(child, 0)[1] == 0
            thread.join()
            past = store.load_execution(run.id)
            print(past.status, next(past.spans()).status)
    """
    assert output_of(python(source, store_url)).split() == ["running", "running"]

    with stanch.open_store(store_url) as store:
        [past] = store.executions()
        assert numbers(store, past.id) == list(range(8))
        assert past.list("busy") == list(range(300))


def test_what_is_queued_at_exit_is_saved(store_url, python):
    source = """
        import atexit, sys, stanch
        atexit.register(lambda: run.tool_call("tool", 2))
        run = stanch.open_store(sys.argv[1]).execution("run")
        run.tool_call("tool", 1)
        print(run.id)
    """
    id = output_of(python(source, store_url)).strip()

    with stanch.open_store(store_url) as store:
        assert (numbers(store, id), store.load_execution(id).status) == ([1, 2], "interrupted")


def test_a_signal_handler_can_flush(tmp_path, python):
    source = """
        import signal, sys, stanch
        def handle(*_):
            run.tool_call("signal", -1)
            run.flush()
            handled.append(signal.setitimer(signal.ITIMER_REAL, 0.001))
        with stanch.open_store(sys.argv[1]) as store, store.execution("run") as run:
            handled, number = [], 0
            signal.signal(signal.SIGALRM, handle)
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            while len(handled) < 100:
                run.tool_call("tool", number, "x" * 10_000)
                number += 1
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(run.id, number, len(handled))
    """
    id, count, handled = output_of(python(source, tmp_path / "a.db")).split()

    with stanch.open_store(tmp_path / "a.db") as store:
        assert sorted(numbers(store, id)) == [-1] * int(handled) + list(range(int(count)))


BUSY_THREADS = """
    import contextlib, itertools, sys, threading, stanch
    store = stanch.open_store(sys.argv[1])
    run, counts, started = store.execution("busy"), [0, 0, 0], threading.Barrier(4)
    def log(me):
        with contextlib.suppress(stanch.StoreError):
            for number in itertools.count(1):
                run.tool_call("step", number)
                counts[me] = number
                if number == 100:
                    started.wait()
    threads = [threading.Thread(target=log, args=(me,), daemon=True) for me in range(3)]
    for thread in threads:
        thread.start()
    started.wait()
    if sys.argv[2] == "close":
        store.close()
        for thread in threads:
            thread.join()
    print(sum(counts))
"""


@pytest.mark.parametrize("ending", ["close", "exit"])
def test_threads_that_go_on_logging_do_not_keep_a_store_from_ending(python, tmp_path, ending):
    accepted = int(output_of(python(BUSY_THREADS, tmp_path / "agent.db", ending)))

    with stanch.open_store(tmp_path / "agent.db") as store:
        assert next(store.executions()).tool_call_count >= accepted >= 300


def test_a_heartbeat_during_a_slow_exit_does_not_stop_the_log(python, tmp_path):
    source = """
        import atexit, sys, time
        @atexit.register
        def runs_after_the_stores_own_handler():
            written = store._writer._written
            while store._writer._written == written:
                time.sleep(0.01)
            run.tool_call("late")
        import stanch, stanch.bounded._log.writer
        stanch.bounded._log.writer.HEARTBEAT_SECONDS = 0.05
        store = stanch.open_store(sys.argv[1])
        run = store.execution("slow")
    """
    output_of(python(source, tmp_path / "agent.db"))

    with stanch.open_store(tmp_path / "agent.db") as store:
        assert [call.name for call in next(store.executions()).tool_calls()] == ["late"]


def test_generator_that_is_collected_on_the_logs_own_thread_hangs_nothing(tmp_path, python):
    source = """
        import gc, sys, threading, stanch
        from stanch.bounded._log import batches

        def stream():
            with stanch.open_store(sys.argv[1]) as store, store.execution("run") as run:
                try:
                    yield run
                finally:
                    for number in range(300):  # more than the queue takes
                        run.tool_call("last", number, "x" * 10_000)

        def collect_and_compress(data, compress=batches.compress):
            abandoned.wait()
            gc.collect()
            collected.set()
            return compress(data)

        gc.disable()
        abandoned, collected = threading.Event(), threading.Event()
        cycle = [stream()]
        cycle.append(cycle)
        run = next(cycle[0])
        batches.compress = collect_and_compress
        run.tool_call("first", -1)
        del cycle
        abandoned.set()
        assert collected.wait(60)
        print(run.id)
    """
    id = output_of(python(source, tmp_path / "a.db")).strip()

    with stanch.open_store(tmp_path / "a.db") as store:
        assert store.load_execution(id).status == "completed"
        assert numbers(store, id) == list(range(-1, 300))
