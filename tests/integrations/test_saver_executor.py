"""The async saver has threads of its own."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import thread

pytestmark = pytest.mark.slow


@pytest.fixture
def graph(tmp_path):
    async def reply(state):
        return {"messages": [("ai", "hello")]}

    builder = StateGraph(MessagesState).add_node("reply", reply).add_edge(START, "reply")
    with stanch.open_store(tmp_path / "store.db") as store:
        yield builder.compile(checkpointer=StanchSaver(store))


async def take_turn(graph):
    state = await asyncio.wait_for(graph.ainvoke({"messages": ["hi"]}, thread()), 60)
    return len(state["messages"])


def test_a_turn_is_saved_while_the_default_executor_is_full(graph):
    async def main():
        loop, released = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        slow_node = loop.run_in_executor(None, released.wait, 120)
        try:
            return await take_turn(graph), await take_turn(graph), slow_node.done()
        finally:
            released.set()

    assert asyncio.run(main()) == (2, 4, False)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(graph):
    asyncio.run(take_turn(graph))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(take_turn(graph)), daemon=True
    )

    child.start()
    child.join(120)

    assert (child.exitcode, asyncio.run(take_turn(graph))) == (0, 6)
