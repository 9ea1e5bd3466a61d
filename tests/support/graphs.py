"""A LangGraph graph that does whatever its input asks, for comparing checkpointers."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Send, StateSnapshot, interrupt

from stanch.bounded._db.langgraph_tables import COLUMNS


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


CHANNELS = {
    "add_messages": add_messages,
    "delta": DeltaChannel(add_batches, snapshot_frequency=7),
    "transcript": TranscriptChannel,
}


def chat(saver, channel="add_messages"):
    class State(TypedDict):
        messages: Annotated[list, CHANNELS[channel]]
        notes: Annotated[list, operator.add]
        files: Annotated[dict, operator.or_]
        route: str

    def say(words):
        def node(state):
            id = f"{words}-{len(state['messages'])}-{len(state['notes'])}"
            return {"messages": [AIMessage(f"{id} " * 40, id=id)], "notes": [id]}

        return node

    def ask(state):
        return say(f"heard-{interrupt('Sure?')}")(state)

    def fail(state):
        raise RuntimeError("the node failed")

    class Inner(TypedDict):
        messages: Annotated[list, add_messages]
        notes: list

    inner = StateGraph(Inner).add_sequence([("think", say("think")), ("confirm", ask)])
    inner.add_edge(START, "think")

    def route(state):
        if state.get("route") == "fan":
            return [Send("worker", {**state, "notes": [0] * n}) for n in (900, 901, 902)]
        return ["ask", "reply"] if state.get("route") == "ask" else state.get("route", "reply")

    builder = StateGraph(State)
    nodes = {"reply": say("reply"), "worker": say("work"), "ask": ask, "fail": fail}
    for name, node in {**nodes, "sub": inner.compile()}.items():
        builder.add_node(name, node).add_edge(name, END)
    builder.add_conditional_edges(START, route)
    return builder.compile(checkpointer=saver)


def thread(id="t", **more):
    return {"configurable": {"thread_id": id, **more}}


def talk(graph, turns, config=None, *, start=0, route="reply"):
    for turn in range(start, start + turns):
        question = HumanMessage(f"question {turn} " * 30, id=f"question-{turn}")
        result = graph.invoke({"messages": [question], "route": route}, config or thread())
    return result


def view(snapshot):
    """What two savers must agree on: all but the ids and times that LangGraph draws."""
    tasks = [
        (task.name, task.result, task.error, [each.value for each in task.interrupts])
        + ((view(task.state),) if isinstance(task.state, StateSnapshot) else ())
        for task in snapshot.tasks
    ]
    metadata = {**(snapshot.metadata or {}), "parents": None, "thread_id": None}
    return snapshot.values, snapshot.next, metadata, tasks


def history(graph, config=None):
    snapshots = list(graph.get_state_history(config or thread()))
    ids = [each.config["configurable"]["checkpoint_id"] for each in snapshots]
    parents = [
        each.parent_config and each.parent_config["configurable"]["checkpoint_id"]
        for each in snapshots
    ]
    return [
        (view(snapshot), ids.index(parent) if parent in ids else None)
        for snapshot, parent in zip(snapshots, parents, strict=True)
    ]


def row_counts(store):
    return {
        table.removeprefix("stanch_graph_"): store._database.rows(f"SELECT count(*) FROM {table}")[
            0
        ][0]
        for table in [*COLUMNS, "stanch_graph_threads"]
    }
