"""What is logged is what is read back."""

import asyncio
import gc
import math
import random
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import stanch
from stanch.bounded._log import writer


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def outline(past):
    return [(level, node.name) for level, node in past._tree()]


def test_a_loop_reads_back_whole_and_in_order(store):
    results = [noise(size, seed) for seed, size in enumerate([10, 10_000, 300_000, 0] * 12)]
    with store.execution("review") as run:
        outputs = run.list("outputs")
        for number, result in enumerate(results):
            with run.span("agent", input={"task": number}) as span:
                span.tool_call("read_file", arguments={"path": str(number)}, result=result)
                span.output = number * 2
            outputs.append({"answer": number})

    past = store.load_execution(run.id)

    calls, spans = list(past.tool_calls()), list(past.spans())
    assert [call.result for call in calls] == results
    assert [call.preview for call in calls] == [result[:10_000] for result in results]
    assert [call.arguments["path"] for call in calls] == [str(n) for n in range(48)]
    assert [call.span_id for call in calls] == [span.id for span in spans]
    assert [(s.input, s.output) for s in spans] == [({"task": n}, n * 2) for n in range(48)]
    assert past.list("outputs") == [{"answer": n} for n in range(48)]
    assert (past.name, past.status, past.error) == ("review", "completed", None)
    assert (past.span_count, past.tool_call_count) == (48, 48)


def test_spans_nest_and_keep_their_timing(store):
    before = datetime.now(UTC)
    with store.execution("run") as run:
        run.tool_call("first")
        with run.span("loop", kind="loop") as loop:
            run.tool_call("plan", seconds=1.5)
            run.flush()
            with run.span("iteration"), run.span("agent") as agent:
                agent.tool_call("read")
                time.sleep(0.02)
            loop.tool_call("report")

    past = store.load_execution(run.id)

    assert outline(past) == [
        *[(0, "first"), (0, "loop"), (1, "plan"), (1, "iteration")],
        *[(2, "agent"), (3, "read"), (1, "report")],
    ]
    top, middle, inner = past.spans()
    assert (top.kind, top.parent_id, inner.parent_id, inner.depth) == ("loop", None, middle.id, 2)
    assert [(call.name, call.seconds) for call in top.tool_calls()] == [
        ("plan", 1.5),
        ("report", None),
    ]
    assert top.seconds >= inner.seconds >= 0.019
    assert before <= top.started_at <= inner.started_at <= datetime.now(UTC)


def test_errors_are_logged_and_still_raised(store):
    def work(run):
        with run, run.span("agent") as span:
            span.tool_call("fetch", error=TimeoutError("slow"))
            raise KeyError("nul\0\ud800")

    with pytest.raises(KeyError):
        work(run := store.execution("run"))

    past = store.load_execution(run.id)
    [span], [call] = past.spans(), past.tool_calls()
    assert (past.status, span.status) == ("failed", "failed")
    assert past.error == span.error == f"KeyError: {KeyError('nul' + chr(0) + chr(0xD800))}"
    assert call.error == "TimeoutError: slow"


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt(), "interrupted"), (SystemExit(0), "completed"), (SystemExit(3), "failed")],
)
def test_the_status_follows_how_the_run_ended(store, error, status):
    with pytest.raises(type(error)), store.execution("run") as run:
        raise error

    assert store.load_execution(run.id).status == status


def test_any_text_can_name_things(store):
    name = "'; DROP TABLE x; ?%s {} \0\ud800é"
    with store.execution(name) as run, run.span(name, kind=name) as span:
        span.tool_call(name, result=[math.inf, name], error=name)
        run.list(name).append(1)
        run.list("").append(2)

    [past] = store.executions(name)
    [span], [call] = past.spans(), past.tool_calls()
    assert {past.name, span.name, span.kind, call.name, call.error, call.result[1]} == {name}
    assert {each: list(past.list(each)) for each in past.list_names()} == {name: [1], "": [2]}


def test_values_are_stored_as_they_were_when_passed_in(store):
    value = {"items": [1]}
    with store.execution("run") as run, run.span("agent", input=value) as span:
        value["items"].append(2)
        span.tool_call("tool", result=value)
        value["items"].append(3)
        span.output = value
        value.clear()

    past = store.load_execution(run.id)
    [span], [call] = past.spans(), past.tool_calls()
    assert [each["items"] for each in (span.input, call.result, span.output)] == [
        [1],
        [1, 2],
        [1, 2, 3],
    ]


def test_an_unsupported_value_spoils_nothing_else(store):
    with store.execution("run") as run, run.span("agent") as span:
        span.tool_call("before")
        span.output = "kept"
        with pytest.raises(stanch.UnsupportedValue, match=r"result\['rows'\]\[1\]"):
            span.tool_call("bad", result={"rows": [1, object()]})
        with pytest.raises(stanch.UnsupportedValue, match="output"):
            span.output = object()
        with pytest.raises(stanch.UnsupportedValue, match="input"):
            run.span("bad", input=object())
        span.tool_call("after")

    past = store.load_execution(run.id)
    assert outline(past) == [(0, "agent"), (1, "before"), (1, "after")]
    assert next(past.spans()).output == "kept"


def test_a_large_value_is_stored_once_across_executions(store):
    document = {"text": noise(600_000)}
    for _ in range(3):
        with store.execution("run", preview_chars=20) as run:
            for _ in range(10):
                with run.span("agent", input=document) as span:
                    span.tool_call("read", result=document)
                run.list("documents").append(document)
    store.prune()

    past = store.load_execution(run.id)
    call = next(past.tool_calls())
    assert store._database.size_bytes() < 1_200_000
    assert call.result == past.list("documents")[9] == document
    assert call.preview == '{"text": "' + document["text"][:10]


def test_the_log_can_be_read_while_it_is_written(store, store_url):
    with stanch.open_store(store_url) as other, store.execution("run") as run:
        with run.span("agent") as span:
            span.tool_call("one")
            run.flush()
            past = other.load_execution(run.id)
            calls = past.tool_calls()
            assert (past.status, next(calls).name) == ("running", "one")
            assert [(each.status, each.output) for each in past.spans()] == [("running", None)]
            span.tool_call("two")
        run.flush()

        assert [call.name for call in calls] == ["two"]
        assert [each.status for each in past.spans()] == ["completed"]


def test_entries_reach_the_store_without_a_flush(store):
    with store.execution("run") as run:
        run.tool_call("one")
        deadline = time.monotonic() + 60
        while not list(store.load_execution(run.id).tool_calls()):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_concurrent_tasks_each_nest_under_their_own_span(store):
    async def agent(run, number):
        async with run.span(f"agent {number}"):
            await asyncio.sleep(0)
            async with run.span("step") as step:
                await asyncio.sleep(0)
                await step.atool_call("tool", result=number)
                await run.list("done").aappend(number)

    async def main():
        async with store.execution("run") as run, run.span("parallel"):
            await asyncio.gather(*(agent(run, number) for number in range(20)))
        past = await store.aload_execution(run.id)
        return (
            past,
            [item async for item in past.list("done")],
            [c async for c in past.atool_calls()],
        )

    past, done, calls = asyncio.run(main())

    agents = list(next(past.spans()).children())
    assert sorted(done) == list(range(20))
    assert len(calls) == len(agents) == 20
    for span in agents:
        [step] = span.children()
        assert [f"agent {call.result}" for call in step.tool_calls()] == [span.name]


def test_threads_lose_nothing_and_keep_their_own_order(store):
    def work(number):
        with top.span(str(number)) as span:
            for index in range(200):
                span.tool_call("tool", result=[number, index, "x" * 3000])

    with store.execution("run") as run, run.span("top") as top, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))

    children = list(next(store.load_execution(run.id).spans()).children())
    assert len(children) == 8
    for span in children:
        results = [call.result[:2] for call in span.tool_calls()]
        assert results == [[int(span.name), index] for index in range(200)]


def test_callbacks_can_start_and_end_spans_on_any_thread(store):
    run = store.execution("run")
    with ThreadPoolExecutor(1) as pool:
        chain = pool.submit(run.start_span, "chain").result()
    tool = run.start_span("tool", parent=chain)
    run.start_span("never ended")
    tool.end("refused")
    tool.end()
    chain.end()
    run.end()

    past = store.load_execution(run.id)
    assert [(span.depth, span.status, span.error) for span in past.spans()] == [
        (0, "completed", None),
        (1, "failed", "refused"),
        (0, "interrupted", None),
    ]


def test_executions_that_begin_together_are_listed_newest_first(store):
    runs = [store.execution(str(number)) for number in range(8)]
    for run in runs:
        run.end()

    assert [past.name for past in store.executions()] == list("76543210")


def test_two_executions_do_not_adopt_each_others_spans(store):
    with store.execution("a") as a, store.execution("b") as b, a.span("outer") as outer:
        with b.span("other"), a.span("inner"):
            b.tool_call("tool")
        with pytest.raises(ValueError, match="same execution"):
            b.span("stray", parent=outer)

    assert outline(store.load_execution(a.id)) == [(0, "outer"), (1, "inner")]
    assert outline(store.load_execution(b.id)) == [(0, "other"), (1, "tool")]


def test_a_generator_that_is_closed_late_leaves_the_current_span_alone(store):
    def stream():
        with run.span("stream"):
            yield

    with store.execution("run") as run:
        with run.span("first"):
            next(unfinished := stream())
        with run.span("second"):
            unfinished.close()
            run.tool_call("tool")

    expected = [(0, "first"), (1, "stream"), (0, "second"), (1, "tool")]
    assert outline(store.load_execution(run.id)) == expected


def test_misused_spans_say_what_to_do(store):
    with store.execution("run") as run:
        span = run.span("agent")
        with pytest.raises(RuntimeError, match="has not started"):
            span.tool_call("tool")
        with span:
            pass
        with pytest.raises(RuntimeError, match="has ended"):
            span.output = 1
        with pytest.raises(TypeError, match="must be a string"):
            run.span(None)
    with pytest.raises(LookupError, match="no execution 'nonsense'"):
        store.load_execution("nonsense")


def test_closing_the_store_saves_the_queue_and_interrupts_open_runs(store, store_url):
    run = store.execution("run")
    run.tool_call("tool")

    store.close()

    with pytest.raises(stanch.StoreError, match="is closed"):
        run.tool_call("too late")
    with stanch.open_store(store_url) as again:
        past = again.load_execution(run.id)
        assert (past.status, outline(past)) == ("interrupted", [(0, "tool")])


def test_a_run_that_is_dropped_without_an_end_shows_as_interrupted(store, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0.05)
    id = store.execution("run").id

    deadline = time.monotonic() + 60
    while store.load_execution(id).status != "interrupted":
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_run_on_another_machine_is_judged_by_its_heartbeat(store):
    def last_seen(seconds_ago):
        sql = "UPDATE stanch_executions SET owner = 'elsewhere 1 1', seen = ?"
        store._database.write(lambda tx: tx.execute(sql, (time.time() - seconds_ago,)))
        return store.load_execution(run.id).status

    with store.execution("run") as run:
        assert (last_seen(20), last_seen(90)) == ("running", "interrupted")
        run.flush()
        assert store.load_execution(run.id).status == "running"


def test_a_quiet_run_keeps_its_heartbeat_beside_a_busy_one(store, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0.05)
    seen = "SELECT seen FROM stanch_executions WHERE name = 'quiet'"
    with store.execution("quiet"), store.execution("busy") as busy:
        first, deadline = store._database.rows(seen), time.monotonic() + 60
        while store._database.rows(seen) == first:
            assert time.monotonic() < deadline
            for _ in range(300):
                busy.tool_call("tool", result="x" * 10_000)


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


def file(id, **more):
    return {"id": id, "name": f"{id}.txt", "key": f"uploads/{id}", **more}


def test_files_are_found_once_each_despite_cycles_and_depth(store):
    cycle = {"file": file("in cycle", size=1)}
    cycle["again"] = [cycle]
    deep = file("deep", url="/deep")
    for _ in range(5000):
        deep = {"below": [deep]}
    with store.execution("run") as run:
        with run.span("agent", input=file("an input", size=1)) as span:
            span.tool_call("tool", arguments=file("an argument", size=1), result=cycle)
            span.tool_call("tool", result={"attachments": [file("listed")], "x": file("no size")})
            span.output = [deep, cycle, {"files": [{"id": "no name"}, "text"]}]
        run.list("outputs").extend([file("item", size=0.5), file("listed", size=2)])

    found = list(store.load_execution(run.id).files())

    assert [each["id"] for each in found] == ["in cycle", "listed", "deep", "item"]
    assert found[0] == file("in cycle", size=1)
