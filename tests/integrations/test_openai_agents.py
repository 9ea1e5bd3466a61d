import asyncio
import gc
import subprocess
import sys
import threading
from pathlib import Path

import agents
import pytest
from agents import Agent, Runner, SessionSettings, SQLiteSession, function_tool, tracing

import stanch
from stanch.bounded._log.execution import Execution, Span
from stanch.integrations import openai_agents
from stanch.integrations.openai_agents import StanchSession, StanchTracingProcessor
from support.fake_models import for_openai_agents
from support.recipes import run_recipes

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_processors():
    agents.set_trace_processors([])
    yield
    agents.set_trace_processors([])


@function_tool
def look_up(topic: str) -> str:
    if topic == "trouble":
        raise LookupError("no such topic")
    return f"All about {topic}"


def ask(question, session=None, seen=lambda items: None, **options):
    agent = Agent("helper", model=for_openai_agents(seen), tools=[look_up])
    return asyncio.run(Runner.run(agent, question, session=session, **options)).final_output


def test_model_sees_the_window_and_the_store_has_it_all(store):
    ours, theirs, seen = StanchSession("a", store, turns=2), SQLiteSession("a"), []
    for turn in range(5):
        assert ask(f"q{turn}", ours, seen.append) == ask(f"q{turn}", theirs)

    assert [each["content"] for each in seen[-1] if each.get("role") == "user"] == [
        "q2",
        "q3",
        "q4",
    ]
    kinds = [
        [each.get("type") for each in items]
        for items in (ours.history, asyncio.run(theirs.get_items()))
    ]
    assert kinds[0] == kinds[1]
    assert len(kinds[0]) == 20
    theirs.close()


def test_session_methods_match_the_sdks_own(store):
    async def exercise(session):
        said = [await session.pop_item(), await session.add_items([])]
        await session.add_items([{"role": "user", "content": str(number)} for number in range(5)])
        said += [await session.get_items(limit) for limit in (None, -1, 0, 1, 99)]
        said += [await session.pop_item(), await session.get_items(), await session.clear_session()]
        return [*said, await session.get_items()]

    for settings in (None, SessionSettings(limit=2), {"limit": 2}, {}):
        theirs = SQLiteSession("a", session_settings=settings)
        ours = StanchSession("a", store, session_settings=settings)
        assert isinstance(ours, agents.Session)
        assert asyncio.run(exercise(ours)) == asyncio.run(exercise(theirs))
        theirs.close()


def test_a_mistyped_setting_is_refused_at_once(store):
    with pytest.raises(TypeError, match="limt"):
        StanchSession("a", store, session_settings={"limt": 2})


def test_two_processes_take_turns_through_postgres(postgres):
    url = postgres.new_url()
    program = """if True:
        import sys, agents, stanch
        from stanch.integrations.openai_agents import StanchSession
        from support.fake_models import for_openai_agents
        agents.set_tracing_disabled(True)
        store = stanch.open_store(sys.argv[1])
        @agents.function_tool
        def look_up(topic: str):
            return f"All about {topic}"
        agent = agents.Agent("helper", model=for_openai_agents(), tools=[look_up])
        for line in sys.stdin:
            session = StanchSession("shared", store, turns=2)
            print(agents.Runner.run_sync(agent, line.strip(), session=session).final_output, flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-c", program, url]
    with (
        stanch.open_store(url) as store,
        subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as other,
    ):
        for turn in range(10):
            if turn % 2:
                print(f"q{turn}", file=other.stdin)
                answer = other.stdout.readline().strip()
            else:
                answer = ask(f"q{turn}", StanchSession("shared", store, turns=2))
            assert answer == f"All about q{turn} after {[f'q{turn - 1}'] if turn else []}"
        items = list(store.history("shared"))

    assert len(items) == 40
    assert [each["content"] for each in items[::4]] == [f"q{turn}" for turn in range(10)]


@pytest.fixture
def processor(store):
    agents.set_trace_processors([installed := StanchTracingProcessor(store)])
    return installed


def test_trace_becomes_an_execution_and_nothing_is_kept(store, processor, caplog):
    def alive():
        gc.collect()
        return sum(type(each) in (Execution, Span) for each in gc.get_objects())

    before = alive()
    ask("tea")
    ask("trouble")
    with pytest.raises(agents.MaxTurnsExceeded):
        ask("tea", max_turns=1)
    processor.force_flush()

    fine, troubled, failed = sorted(store.executions(), key=lambda each: each.started_at)
    assert [each.status for each in (fine, troubled, failed)] == [
        "completed",
        "completed",
        "failed",
    ]
    [call] = fine.tool_calls()
    assert (call.name, call.arguments, call.result) == (
        "look_up",
        {"topic": "tea"},
        "All about tea",
    )
    assert next(troubled.tool_calls()).error
    spans = {span.id: span for span in fine.spans()}
    lineage = [spans[call.span_id]]
    while lineage[-1].parent_id:
        lineage.append(spans[lineage[-1].parent_id])
    assert ("agent", "helper") in [(span.kind, span.name) for span in lineage]
    assert {span.status for span in spans.values()} == {"completed"}
    assert alive() <= before
    assert "trace processor" not in caplog.text


def test_models_input_and_awkward_values_are_logged(store, processor):
    with tracing.trace("odd"):
        with tracing.response_span() as span:
            span.span_data.input = [{"role": "user", "content": "hi"}]
        with tracing.custom_span("custom", {"lock": threading.Lock()}):
            pass
    processor.force_flush()

    response, custom = next(store.executions()).spans()
    assert response.output["input"] == [{"role": "user", "content": "hi"}]
    assert "lock" in custom.output["data"]


def test_traces_and_spans_that_never_end_are_bounded(store, processor, monkeypatch):
    monkeypatch.setattr(openai_agents, "_MOST_OPEN_TRACES", 2)
    monkeypatch.setattr(openai_agents, "_MOST_OPEN_SPANS", 2)
    for _ in range(5):
        (trace := tracing.trace("left open")).start()
        for _ in range(5):
            tracing.custom_span("left open", parent=trace).start()
    processor.force_flush()

    assert [len(each.spans) for each in processor._traces.values()] == [2, 2]
    assert sorted(each.status for each in store.executions()) == ["failed"] * 3 + ["running"] * 2


def test_span_of_a_trace_that_was_started_elsewhere_is_logged(store, processor):
    with tracing.custom_span("resumed", parent=tracing.trace("never started")) as outer:
        tracing.custom_span("inner", parent=outer).start()
    processor.force_flush()

    [run] = store.executions()
    assert (run.status, run.span_count, processor._traces) == ("completed", 2, {})


def test_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes(
        "integrations.md", "OpenAI Agents SDK", model=for_openai_agents(), tools=[look_up]
    )
    names["store"].close()

    with stanch.open_store("agent.db") as store:
        assert [run.tool_call_count for run in store.executions()] == [1]
