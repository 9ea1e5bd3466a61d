"""Kills, crowds, restarts, full disks and bad files end in a retry or a clear error, never in loss."""

import contextlib
import multiprocessing
import os
import random
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import psycopg
import pytest

import stanch
from stanch.bounded._db import postgres as postgres_engine

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def python():
    started = []

    def start(source, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def output_of(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return stdout


def numbers(store, id):
    return [call.arguments for call in store.load_execution(id).tool_calls()]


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


def test_a_wrong_address_fails_at_once_without_showing_the_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for url in [f"postgresql://me:hunter2@127.0.0.1:{port}/db", "postgres://me:hunter2%zz@["]:
            with pytest.raises(stanch.StoreError, match="address") as caught:
                stanch.open_store(url, timeout=600)
            assert "hunter2" not in str(caught.value)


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


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("notes.txt", "not a SQLite database"),
        (".", "is a folder"),
        ("notes.txt/a.db", "Choose another path"),
        (":memory:", "not a file"),
        ("", "not a file"),
        ("redis://user:hunter2@127.0.0.1", "cannot live at a redis:// address. Give"),
        ("host=127.0.0.1 dbname=a password=hunter2", "postgresql://"),
    ],
)
def test_a_bad_location_is_explained_and_left_alone(tmp_path, monkeypatch, location, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("my notes " * 100)

    with pytest.raises(stanch.StoreError, match=words):
        stanch.open_store(location)

    assert os.listdir(tmp_path) == ["notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize("location", ["new/é ?#%41.db", "sqlite:///new/é ?#%41.db"])
def test_a_new_file_is_private_and_stays_put_when_the_folder_changes(
    tmp_path, monkeypatch, location
):
    monkeypatch.chdir(tmp_path)
    with stanch.open_store(location) as store:
        os.chdir("new")
        with store.execution("run"):
            modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in os.scandir()}

    assert modes == {f"é ?#%41.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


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


@pytest.mark.parametrize(
    "location",
    [
        Path("postgresql://me:hunter2@localhost/agent"),
        "'postgresql://me:hunter2@localhost/agent'",
        "jdbc:postgresql://localhost/agent?password=hunter2",
        "port=5432 password=hunter2",
        "postgresql://me:hunter2/x@localhost/agent",
        "postgresql://me:12/hunter2@localhost/agent",
        "postgresql://me:x@hunter2@localhost/agent",
        "postgresql://me:x@y/hunter2@localhost/agent",
        "postgresql://me:hunter2/agent",
    ],
)
def test_a_mistyped_address_makes_no_file_and_shows_no_password(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(psycopg, "connect", lambda **_: pytest.fail("It tried to connect."))

    with pytest.raises(stanch.StoreError, match="postgresql://") as caught:
        stanch.open_store(location)

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address", ["me:a%40b?c@localhost/agent", "localhost/agent?user=me@work", "localhost/agent"]
)
def test_an_at_sign_may_stand_where_postgres_allows_it(address):
    assert (
        postgres_engine.Postgres(f"postgresql://{address}").name == "postgresql://localhost/agent"
    )


def test_an_argument_that_the_tables_would_refuse_is_refused_at_the_call(store):
    with pytest.raises(TypeError, match="preview_chars"):
        store.execution("review", preview_chars=None)
    with store.execution("review") as run:
        for kind in (0, []):
            with pytest.raises(TypeError, match="must be a string"):
                run.start_span("agent", kind=kind)
        run.tool_call("step", 1)

    assert numbers(store, run.id) == [1]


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


def test_list_outlives_the_cleaning_of_its_temporary_folder(tmp_path):
    items = stanch.SpillList(range(10_000), folder=tmp_path)
    assert items[0] == 0
    shutil.rmtree(next(tmp_path.iterdir()))

    items.extend(range(10_000, 20_000))

    assert items[10_000] == 10_000


def test_generator_that_is_collected_on_the_logs_own_thread_hangs_nothing(tmp_path, python):
    source = """
        import gc, sys, threading, stanch
        from stanch.bounded._log import batches as _log_batches

        def stream():
            with stanch.open_store(sys.argv[1]) as store, store.execution("run") as run:
                try:
                    yield run
                finally:
                    for number in range(300):  # more than the queue takes
                        run.tool_call("last", number, "x" * 10_000)

        def collect_and_compress(data, compress=_log_batches.compress):
            abandoned.wait()
            gc.collect()
            collected.set()
            return compress(data)

        gc.disable()
        abandoned, collected = threading.Event(), threading.Event()
        cycle = [stream()]
        cycle.append(cycle)
        run = next(cycle[0])
        _log_batches.compress = collect_and_compress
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


def test_store_keeps_its_file_when_a_link_to_it_is_moved(tmp_path):
    link = tmp_path / "current"
    link.symlink_to(tmp_path / "old", target_is_directory=True)
    with stanch.open_store(link / "agent.db") as store:
        link.unlink()
        link.symlink_to(tmp_path / "new", target_is_directory=True)
        store.history("a").append("hi")

    with stanch.open_store(tmp_path / "old" / "agent.db") as store:
        assert list(store.history("a")) == ["hi"]
