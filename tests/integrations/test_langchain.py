"""The middleware and the callback handler, on real agents with a fake model."""

import asyncio
import contextlib
import gc
import threading
import uuid

import numpy
import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field, SecretStr

import stanch
from stanch.bounded._log.execution import Execution, Span
from stanch.integrations.langchain import StanchCallbackHandler, StanchMiddleware, _callbacks
from stanch.integrations.langgraph import StanchSaver
from support import graphs
from support.fake_chat import FakeChat, agent
from support.graphs import thread

pytestmark = pytest.mark.slow


@pytest.fixture
def sqlite(tmp_path):
    with stanch.open_store(tmp_path / "agent.db") as store:
        yield store


def ask(agent, question, config=None, *, is_async=False, opening=()):
    given = {"messages": [*opening, HumanMessage(question)]}
    return asyncio.run(agent.ainvoke(given, config)) if is_async else agent.invoke(given, config)


def words(messages):
    return [(each.type, each.text) for each in messages]


def whole(middleware, id, state):
    archived = list(middleware.archived(id))
    ids = {each.id for each in archived}
    assert len(ids) == len(archived)
    return archived + [each for each in state["messages"] if each.id not in ids]


def assert_paired(messages):
    awaited = set()
    for message in messages:
        if message.type == "tool":
            awaited.remove(message.tool_call_id)
        else:
            assert not awaited
            awaited = {call["id"] for call in getattr(message, "tool_calls", ())}
    assert not awaited
    assert next(each.type for each in messages if each.type != "system") == "human"


@pytest.mark.parametrize("is_async", [False, True])
def test_state_stays_bounded_with_the_same_answers_and_nothing_lost(store, is_async):
    middleware = StanchMiddleware(store, turns=2)
    model = FakeChat(width=2, seen=assert_paired)
    bounded = agent(model, middleware=[middleware], checkpointer=StanchSaver(store))
    naive = agent(model, checkpointer=InMemorySaver())
    for turn in range(6):
        options = {"opening": [SystemMessage("Be brief.")] * (turn == 0)}
        state = ask(bounded, f"topic {turn}", thread(7), is_async=is_async, **options)
        expected = ask(naive, f"topic {turn}", thread(7), **options)["messages"]
        assert state["messages"][-1].text == expected[-1].text

    assert words(bounded.get_state(thread(7)).values["messages"]) == words(
        expected[:1] + expected[-10:]
    )
    assert words(whole(middleware, 7, state)) == words(expected)
    assert_paired(list(middleware.archived(7)))
    assert list(state) == ["messages"]


@pytest.mark.parametrize(
    "limit", [{"tokens": 1500}, {"bytes": "6kB"}, {"tokens": 9, "count_tokens": lambda message: 1}]
)
def test_one_long_turn_without_a_thread_is_bounded_between_its_tool_calls(sqlite, limit):
    lengths = []
    model = FakeChat(
        rounds=12, width=2, seen=lambda seen: (assert_paired(seen), lengths.append(len(seen)))
    )
    middleware = StanchMiddleware(sqlite, **limit)

    state = ask(agent(model, middleware=[middleware]), "topic")

    assert 4 <= max(lengths) <= 7
    everything = whole(middleware, state["archive_id"], state)
    assert [each.type for each in everything] == ["human", *["ai", "tool", "tool"] * 12, "ai"]


def test_replay_archives_nothing_twice_but_an_edit_is_kept(sqlite):
    middleware = StanchMiddleware(sqlite, turns=1)
    bounded = agent(FakeChat(rounds=0), middleware=[middleware], checkpointer=StanchSaver(sqlite))
    first = ask(bounded, "first", thread())["messages"]
    early = bounded.get_state(thread()).config
    for _ in range(2):
        ask(bounded, "second", early)
    edited = first[0].model_copy(update={"content": "edited"})
    ask(bounded, "second", early, opening=[edited])

    assert list(middleware.archived("t")) == [*first, edited]
    assert list(middleware.archived("another")) == []


def test_nothing_is_removed_unless_it_was_archived(sqlite):
    middleware = StanchMiddleware(sqlite, turns=1)
    bounded = agent(FakeChat(rounds=0), middleware=[middleware], checkpointer=InMemorySaver())
    ask(bounded, "first", thread())
    sqlite.close()

    with pytest.raises(stanch.StoreError):
        ask(bounded, "second", thread())

    assert len(bounded.get_state(thread()).values["messages"]) == 3


def test_odd_artifact_does_not_stop_the_agent(sqlite):
    @tool("look_up", response_format="content_and_artifact")
    def odd(topic: str):
        """Look it up."""
        return "found", {"vector": numpy.arange(2), "lock": threading.Lock(), "tags": {"a"}}

    middleware = StanchMiddleware(sqlite, tokens=1)

    state = ask(agent(FakeChat(rounds=2), [odd], middleware=[middleware]), "topic")

    *_, result = middleware.archived(state["archive_id"])
    assert result.artifact == {"vector": [0, 1], "lock": "<lock>", "tags": ["a"]}


@pytest.mark.parametrize("is_async", [False, True])
def test_run_of_an_agent_becomes_an_execution(store, is_async):
    config = {"callbacks": [StanchCallbackHandler(store)]}

    answer = ask(agent(FakeChat(width=2), name="helper"), "tea", config, is_async=is_async)

    [run] = store.executions()
    spans = list(run.spans())
    assert (run.name, run.status) == ("helper", "completed")
    assert [(each.depth, each.name, each.kind) for each in spans] == [
        (0, "helper", "chain"),
        *[(1, "model", "chain"), (2, "FakeChat", "model")],
        *[(1, "tools", "chain")] * 2,
        *[(1, "model", "chain"), (2, "FakeChat", "model")],
    ]
    assert spans[2].input[0]["content"] == "tea"
    assert spans[-1].output["content"] == answer["messages"][-1].content
    [call] = spans[3].tool_calls()
    assert (call.name, call.arguments) == ("look_up", {"topic": "tea"})
    assert call.result == answer["messages"][2].content
    assert run.tool_call_count == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_runs_nest_in_the_span_of_an_execution(sqlite, is_async):
    class Finder(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document("found")]

    chain = Finder() | (lambda found: found[0].page_content) | FakeListLLM(responses=["done"])
    with sqlite.execution("mine") as run, run.span("outer"):
        config = {"callbacks": [StanchCallbackHandler(run)]}
        asyncio.run(chain.ainvoke("q", config)) if is_async else chain.invoke("q", config)

    [past] = sqlite.executions()
    _, sequence, finder, _, model = past.spans()
    assert (sequence.depth, sequence.input, sequence.output) == (1, "q", "done")
    assert (finder.kind, finder.output[0]["page_content"]) == ("retriever", "found")
    assert (model.kind, model.input, model.output) == ("model", "found", "done")


@pytest.mark.parametrize(("last", "logged"), [(8, 9), (0, 1), (None, 101)])
def test_long_conversation_is_not_logged_again_at_each_step(sqlite, last, logged):
    config = {"callbacks": [StanchCallbackHandler(sqlite, last_messages=last)]}
    ask(agent(), "tea", config, opening=[HumanMessage(str(n)) for n in range(100)])

    prompt = next(each for each in next(sqlite.executions()).spans() if each.kind == "model").input
    assert len(prompt) == logged
    assert prompt[0].get("earlier_messages") == (last if last is None else 101 - last)


def test_failure_is_logged_and_an_interrupt_is_not_one(sqlite):
    graph, handler = graphs.chat(InMemorySaver()), StanchCallbackHandler(sqlite)
    config = {**thread(), "callbacks": [handler]}
    graphs.talk(graph, 1, config, route="sub")
    graph.invoke(Command(resume="yes"), config)
    with pytest.raises(RuntimeError):
        graphs.talk(graph, 1, config, route="fail")

    failed, resumed, paused = sqlite.executions()
    assert (failed.status, failed.error) == ("failed", "RuntimeError: the node failed")
    assert {each.status for run in (resumed, paused) for each in run.spans()} == {"completed"}
    assert "Sure?" in list(paused.spans())[-1].preview


def test_failed_tool_is_logged_with_its_arguments(sqlite):
    @tool
    def divide(by: int):
        """Divide."""
        return 1 / by

    with pytest.raises(ZeroDivisionError):
        divide.invoke({"by": 0}, {"callbacks": [StanchCallbackHandler(sqlite)]})

    [call] = next(sqlite.executions()).tool_calls()
    assert (call.arguments, call.error) == ({"by": 0}, "ZeroDivisionError: division by zero")


def test_any_value_passes_and_secrets_stay_out(sqlite, caplog):
    class Settings(BaseModel):
        key: SecretStr
        token: str = Field(exclude=True)

    cycle = {"settings": Settings(key="hush", token="hush"), (1, 2): object()}
    cycle["self"] = cycle
    deep = []
    for _ in range(5000):
        deep = [deep]
    config = {"callbacks": [StanchCallbackHandler(sqlite)]}

    assert RunnableLambda(lambda _: deep).invoke(cycle, config) is deep

    [span] = next(sqlite.executions()).spans()
    assert span.input == {
        "settings": {"key": "<SecretStr>"},
        "(1, 2)": "<object>",
        "self": "<dict>",
    }
    assert span.status == "completed"
    assert not caplog.records


def test_nothing_is_kept_of_finished_cancelled_or_abandoned_runs(sqlite):
    def alive():
        gc.collect()
        return sum(type(each) in (Span, Execution, _callbacks._Run) for each in gc.get_objects())

    async def cancel_during_the_tool():
        started = asyncio.Event()

        @tool("look_up")
        async def stuck(topic: str):
            """Never return."""
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(agent(tools=[stuck]).ainvoke({"messages": "tea"}, config))
        await started.wait()
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    before, config = alive(), {"callbacks": [StanchCallbackHandler(sqlite)]}
    ask(agent(), "tea", config)
    next(agent().stream({"messages": "tea"}, config))
    asyncio.run(cancel_during_the_tool())

    assert alive() <= before
    sqlite._writer.flush()
    *others, cancelled = sorted(sqlite.executions(), key=lambda each: each.status)
    assert [each.status for each in others] == ["completed"] * 2
    assert cancelled.status == "interrupted"
    assert next(cancelled.tool_calls()).error


def test_runs_whose_end_never_comes_are_limited(sqlite, monkeypatch):
    monkeypatch.setattr(_callbacks, "_MOST_OPEN_RUNS", 3)
    handler = StanchCallbackHandler(sqlite)
    for _ in range(5):
        handler.on_chain_start(None, {}, run_id=uuid.uuid4())

    assert sorted(each.status for each in sqlite.executions()) == ["failed"] * 2 + ["running"] * 3


def test_closed_store_does_not_stop_the_agent(sqlite, caplog):
    config = {"callbacks": [handler := StanchCallbackHandler(sqlite)]}
    sqlite.close()

    assert ask(agent(), "tea", config)["messages"][-1].text.startswith("tea is explained")
    assert "closed" in caplog.text
    assert not handler._runs


@pytest.mark.parametrize("make", [StanchMiddleware, StanchCallbackHandler])
def test_path_in_place_of_a_store_is_refused(make):
    with pytest.raises(TypeError, match="open_store"):
        make("agent.db")
