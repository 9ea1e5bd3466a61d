"""The programs that the overhead benchmark runs: `python workloads.py NAME`.

For each line of stdin it works for that many seconds, then prints the steps that it made, the CPU
seconds of itself and of its children so far, and its process id.
"""

import os
import resource
import sys
import time


def langgraph_loop():
    """One tool-calling turn of a LangGraph agent with a fake model, on a thread of its own."""
    os.environ["LANGSMITH_TRACING"] = "false"
    import itertools

    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import ToolMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    model = FakeListChatModel(responses=["Let me look that up. " * 20])

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    def look_up(state):
        return {"messages": [ToolMessage("A passage. " * 200, tool_call_id="1")]}

    builder = StateGraph(MessagesState)
    builder.add_sequence([("plan", think), ("tool", look_up), ("reply", think)])
    builder.add_edge(START, "plan")
    graph = builder.compile(checkpointer=InMemorySaver())
    threads = map(str, itertools.count())

    def step():
        thread = next(threads)
        graph.invoke({"messages": ["Where is my order?"]}, {"configurable": {"thread_id": thread}})
        graph.checkpointer.delete_thread(thread)

    return step


def malloc_heavy():
    """Short calls into SQLite's parser, NumPy and zlib, which spend much of their time in malloc."""
    import sqlite3
    import zlib

    import numpy

    rows = [(number, f"text {number}") for number in range(200)]

    def step():
        database = sqlite3.connect(":memory:")
        database.execute("create table notes (id, text)")
        for row in rows:
            database.execute(f"insert into notes values {row}")
        database.close()
        for size in range(200, 2200, 10):
            numpy.ones(size).sum()
        zlib.compress(b"x" * 1000)

    return step


def large_buffers():
    """Buffers of 4 to 64 MiB from Python and from NumPy, each filled and then freed."""
    import numpy

    def step():
        for mebibytes in (4, 16, 64):
            len(b"x" * (mebibytes << 20))
            numpy.ones(mebibytes << 17)

    return step


def main():
    step = globals()[sys.argv[1]]()
    for line in sys.stdin:
        steps, end = 0, time.monotonic() + float(line)
        while time.monotonic() < end:
            step()
            steps += 1
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            steps,
            time.process_time(),
            children.ru_utime + children.ru_stime,
            os.getpid(),
            flush=True,
        )


if __name__ == "__main__":
    main()
