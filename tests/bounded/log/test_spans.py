"""Spans nest correctly across tasks, threads, generators and executions."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from support.execution_logs import outline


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
