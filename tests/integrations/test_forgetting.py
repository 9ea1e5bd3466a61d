"""Each integration files its data under the framework's own id, so that `store.forget` finds it."""

import asyncio

import agents
import pytest
from langchain_core.messages import HumanMessage
from mcp import Client
from mcp.server import MCPServer

import stanch
from stanch.integrations.langchain import StanchCallbackHandler, StanchMiddleware
from stanch.integrations.langgraph import StanchSaver
from stanch.integrations.mcp import StanchClient
from stanch.integrations.openai_agents import StanchSession, StanchTracingProcessor
from support.fake_chat import FakeChat, agent
from support.fake_models import for_openai_agents
from support.graphs import thread

pytestmark = pytest.mark.slow


def test_langchain_thread_loses_checkpoints_archive_and_executions(store):
    saver, middleware = StanchSaver(store), StanchMiddleware(store, turns=1)
    bounded = agent(FakeChat(), middleware=[middleware], checkpointer=saver)

    def ask(user):
        config = thread(user) | {"callbacks": [StanchCallbackHandler(store)]}
        return bounded.invoke({"messages": [HumanMessage("The same question")]}, config)

    for user in ["ann", "bob"] * 3:
        ask(user)
    his = list(saver.list(thread("bob"))), list(middleware.archived("bob"))

    forgotten = store.forget("ann")

    assert (forgotten.threads, forgotten.histories, forgotten.executions) == (1, 1, 3)
    assert (list(saver.list(thread("ann"))), list(middleware.archived("ann"))) == ([], [])
    assert (list(saver.list(thread("bob"))), list(middleware.archived("bob"))) == his
    assert [run.keys() for run in store.executions()] == [["bob"]] * 3
    assert ask("ann")["messages"] == bounded.get_state(thread("ann")).values["messages"]


def test_openai_trace_is_tagged_with_its_group_and_its_session(store):
    @agents.function_tool
    def look_up(topic: str) -> str:
        return topic

    helper = agents.Agent("helper", model=for_openai_agents(), tools=[look_up])
    config = agents.RunConfig(group_id="thread-1")
    agents.set_trace_processors([StanchTracingProcessor(store)])
    try:
        session = StanchSession("ann", store)
        asyncio.run(agents.Runner.run(helper, "tea", session=session, run_config=config))
    finally:
        agents.set_trace_processors([])
    store._writer.flush()

    assert [run.keys() for run in store.executions()] == [["ann", "thread-1"]]
    forgotten = store.forget("ann")
    assert (forgotten.histories, forgotten.executions) == (1, 1)


def test_openai_run_that_resumes_after_an_approval_is_tagged_too(store):
    @agents.function_tool(needs_approval=True)
    def look_up(topic: str) -> str:
        return topic

    async def main():
        helper = agents.Agent("helper", model=for_openai_agents(), tools=[look_up])
        config = agents.RunConfig(group_id="ann")
        paused = await agents.Runner.run(helper, "tea", run_config=config)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        await agents.Runner.run(helper, state, run_config=config)

    agents.set_trace_processors([StanchTracingProcessor(store)])
    try:
        asyncio.run(main())
    finally:
        agents.set_trace_processors([])

    assert store.forget("ann").executions == 2
    assert list(store.executions()) == []


def test_mcp_client_tags_its_execution(tmp_path):
    server = MCPServer("library", log_level="CRITICAL")
    server.add_tool(lambda: "text", name="read")

    async def main(store):
        async with StanchClient(Client(server), store, key="ann") as client:
            await client.call_tool("read", {})

    with stanch.open_store(tmp_path / "store.db") as store:
        asyncio.run(main(store))
        assert store.forget("ann").executions == 1
