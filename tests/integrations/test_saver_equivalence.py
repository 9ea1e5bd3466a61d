"""StanchSaver against LangGraph's conformance suite, and against InMemorySaver."""

import asyncio
import random
from contextlib import suppress

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import EmptyInputError
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import CHANNELS, chat, history, thread, view

pytestmark = pytest.mark.slow


def test_every_conformance_test_passes_the_optional_ones_too(new_store_url):
    @checkpointer_test(name="StanchSaver")
    async def saver():
        async with stanch.open_store(new_store_url()) as store:
            yield StanchSaver(store)

    results = asyncio.run(validate(saver)).results.values()

    assert [failure for each in results for failure in each.failures or ()] == []
    assert all(each.detected and each.passed and not each.tests_skipped for each in results)
    assert sum(each.tests_passed for each in results) >= 81


FORWARD = ["say"] * 3 + ["ask", "sub", "fan", "fail", "flood", "edit", "remove", "clear", "file"]
BACKWARD = ["fork", "replay", "amend", "clone"]


def operate(graph, seed, operations):
    """Do one random thing. The same seed does the same to two graphs in the same state."""
    draw = random.Random(seed)
    config = thread(draw.choice("aaab"))
    state = graph.get_state(config)
    messages = state.values.get("messages")
    operation = draw.choice(operations) if messages else "say"
    if state.interrupts and draw.random() < 0.7:
        operation = "resume"
    if operation in BACKWARD:
        config = draw.choice(list(graph.get_state_history(config))).config

    def new(count):
        return [HumanMessage("é" * draw.randrange(600), id=f"{seed}-{n}") for n in range(count)]

    def run(given):
        options = {"durability": draw.choice(["sync", "async", "exit"])}
        try:
            if draw.random() < 0.3:
                return asyncio.run(graph.ainvoke(given, config, **options))
            return graph.invoke(given, config, **options)
        except RuntimeError as error:
            assert str(error) == "the node failed"  # noqa: PT017

    def update(change):
        graph.update_state(config, change, as_node="reply")

    match operation:
        case "say" | "fork" | "flood":
            run({"messages": new(70 if operation == "flood" else 1), "route": "reply"})
        case "ask" | "sub" | "fan" | "fail":
            run({"messages": new(1), "route": operation})
        case "resume":
            run(Command(resume=seed))
        case "replay":
            with suppress(
                EmptyInputError
            ):  # from the empty checkpoint that exit mode can start with
                run(None)
        case "edit":
            update({"messages": [HumanMessage(seed, id=draw.choice(messages).id)]})
        case "amend":
            update({"messages": new(1)})
        case "remove":
            gone = draw.sample(messages, draw.randint(1, min(3, len(messages))))
            update({"messages": [RemoveMessage(each.id) for each in gone]})
        case "clear":
            cleared = [RemoveMessage(REMOVE_ALL_MESSAGES), *new(2)]
            update({"messages": draw.choice([cleared, Overwrite(new(2))])})
        case "file":
            names = draw.sample(range(200), draw.choice([1, 90]))
            update({"files": {f"{name}.txt": seed * draw.choice([1, 99]) for name in names}})
        case "clone":
            graph.update_state(config, None, as_node="__copy__")
    return thread(config["configurable"]["thread_id"])


def spoil(graph, config):
    for message in graph.get_state(config).values.get("messages", []):
        message.content = "spoiled"
        message.additional_kwargs["spoiled"] = True


def compare(store, channel, seed, steps):
    model, ours = chat(InMemorySaver(), channel), chat(StanchSaver(store), channel)
    for step in range(steps):
        for graph in (model, ours):
            config = operate(graph, f"{seed}-{step}", FORWARD + BACKWARD)
        spoil(ours, config)
        expected = view(model.get_state(config, subgraphs=True))
        assert view(ours.get_state(config, subgraphs=True)) == expected, step
    cold = chat(StanchSaver(store), channel)
    for config in (thread("a"), thread("b")):
        assert history(ours, config) == history(cold, config) == history(model, config)


def compare_pruned(store, channel, seed, steps):
    saver = StanchSaver(store, keep_last=random.Random(seed).choice([1, 2, 5]))
    model, ours = chat(InMemorySaver(), channel), chat(saver, channel)
    for step in range(steps):
        for graph in (model, ours):
            config = operate(graph, f"{seed}-{step}", FORWARD)
        if step % 7 == 6:
            saver.prune(["a"])
        expected = view(model.get_state(config, subgraphs=True))
        assert view(ours.get_state(config, subgraphs=True)) == expected, step
    for config in (thread("a"), thread("b")):
        kept = [state for state, _ in history(ours, config)]
        assert kept == [state for state, _ in history(model, config)][: len(kept)]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("check", [compare, compare_pruned])
def test_random_operations_give_what_in_memory_saver_gives(store, channel, check):
    check(store, channel, seed=channel, steps=20)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("check", [compare, compare_pruned])
def test_more_random_operations(store, channel, check, seed):
    check(store, channel, seed, steps=50)
