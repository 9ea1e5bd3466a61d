"""One long run of a graph takes its steps faster than its checkpointer saves them."""

import asyncio
import sys
import time
from typing import TypedDict

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph

SECONDS = 12
CONFIG = {"configurable": {"thread_id": "crawl"}, "recursion_limit": 100_000}


class SlowSaver(BaseCheckpointSaver):
    """It takes as long as a distant database would, until the crawl is over."""

    def get_tuple(self, config):
        return None

    def put(self, config, checkpoint, metadata, new_versions):
        time.sleep(0.06 if is_crawling() else 0)
        return config

    def put_writes(self, config, writes, task_id, task_path=""):
        pass

    async def aget_tuple(self, config):
        return None

    async def aput(self, config, checkpoint, metadata, new_versions):
        await asyncio.sleep(0.06 if is_crawling() else 0)
        return config

    async def aput_writes(self, config, writes, task_id, task_path=""):
        pass


class Crawl(TypedDict):
    page: bytes


def is_crawling():
    return time.monotonic() < deadline


def fetch(state):
    time.sleep(0.01)
    return {"page": bytes(50_000)}


builder = StateGraph(Crawl).add_node(fetch).add_edge(START, "fetch")
builder.add_conditional_edges("fetch", lambda state: "fetch" if is_crawling() else END)
graph = builder.compile(checkpointer=SlowSaver())
deadline = time.monotonic() + SECONDS


def leak_langgraph_pending_writes():
    asyncio.run(graph.ainvoke({"page": b""}, CONFIG))


def fix_langgraph_pending_writes():
    asyncio.run(graph.ainvoke({"page": b""}, CONFIG, durability="sync"))


def leak_langgraph_queued_writes():
    graph.invoke({"page": b""}, CONFIG)


def fix_langgraph_queued_writes():
    graph.invoke({"page": b""}, CONFIG, durability="sync")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
