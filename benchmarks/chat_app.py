"""The FastAPI and LangGraph app that the benchmarks serve. It leaks LEAK_BYTES in each request."""

import os
import uuid

from fastapi import FastAPI
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

LEAK_BYTES = int(os.environ.get("LEAK_BYTES", "0"))

model = FakeListChatModel(responses=["Try turning it off and on. " * 80])
transcripts = []


async def reply(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
graph = builder.compile(checkpointer=InMemorySaver())
app = FastAPI()


@app.post("/chat")
async def chat():
    thread = uuid.uuid4().hex
    config = {"configurable": {"thread_id": thread}}
    state = await graph.ainvoke({"messages": [("user", "Help")]}, config)
    graph.checkpointer.delete_thread(thread)
    if LEAK_BYTES:
        transcripts.append([f"{thread} {line:>110}" for line in range(LEAK_BYTES // 200)])
    return {"answer": state["messages"][-1].content}
