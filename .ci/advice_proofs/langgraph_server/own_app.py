"""The graph that leaks under `langgraph dev` is called from an app of its own."""

import runpy
import uuid

from langgraph_server.dev_server import APP

import stanch
from stanch.integrations.langgraph import StanchSaver

UNITS = 120
store = stanch.open_store("agent.db")
builder = runpy.run_path(str(APP / "agent.py"))["graph"].builder
graph = builder.compile(checkpointer=StanchSaver(store, ttl="7d"))


async def fix_langgraph_dev():
    thread_id = str(uuid.uuid4())
    question = {"role": "user", "content": f"Where is order {thread_id}? " * 200}
    await graph.ainvoke({"messages": [question]}, {"configurable": {"thread_id": thread_id}})
