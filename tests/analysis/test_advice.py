"""Advice must match the classes that the frameworks really have, and name what stanch really has."""

import importlib
import re
import types

import pytest

import stanch
from stanch._analysis.explain.known_advice import known_advice
from stanch._analysis.knowledge import known_entries

ENTRIES = [*known_entries("advice"), *known_entries("remedy")]


def shape_of(name):
    module, _, attribute = name.rpartition(".")
    found = getattr(importlib.import_module(module), attribute)
    return types.SimpleNamespace(module=found.__module__, name=found.__qualname__)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "holds", "line"),
    [
        (
            "langgraph.checkpoint.memory.InMemorySaver",
            "langchain_core.messages.AIMessage",
            "StanchSaver(",
        ),
        ("builtins.list", "langchain_core.messages.AIMessage", "StanchMiddleware("),
        (
            "langchain_core.tracers.run_collector.RunCollectorCallbackHandler",
            "builtins.dict",
            "StanchCallbackHandler(",
        ),
        ("builtins.list", "agents.RunResult", "StanchSession("),
        ("builtins.list", "agents.tracing.spans.SpanImpl", "StanchTracingProcessor("),
        ("builtins.list", "pydantic_ai.ModelResponse", "StanchHistory("),
        ("builtins.list", "mcp.types.CallToolResult", "StanchClient("),
        ("builtins.dict", "openai.AsyncOpenAI", "stanch.Pool("),
    ],
)
def test_holder_gets_the_matching_line(owner, holds, line):
    facts = ["agent.kept"], [shape_of(owner)], [shape_of(holds)]
    assert line in (known_advice(*facts) or known_advice(*facts, "remedy"))


@pytest.mark.slow
def test_messages_that_another_fault_keeps_do_not_hide_its_advice():
    messages = [shape_of("langchain_core.messages.AIMessage")]
    assert "atexit.unregister" in known_advice(["atexit callbacks"], [], messages)
    assert known_advice(["asyncio tasks"], [], messages) is None


@pytest.mark.slow
def test_every_name_in_the_advice_can_be_imported():
    text = " ".join(entry.text for entry in ENTRIES)
    named = re.findall(r"\b(Stanch\w+)\(.*?from (stanch[\w.]*\w)", text)

    assert len(named) > 5
    for name, module in named:
        assert hasattr(importlib.import_module(module), name)
    for name in re.findall(r"\bstanch\.([A-Z]\w+)", text):
        assert hasattr(stanch, name)


def test_memory_classes_of_classic_langchain_get_their_line():
    owner = types.SimpleNamespace(module="langchain_classic.memory.buffer", name="BufferMemory")
    assert "chat_memory.messages" in known_advice(["agent.memory"], [owner], [])


@pytest.mark.slow
def test_advice_that_uses_a_store_says_how_to_open_one():
    for entry in ENTRIES:
        uses_store = re.search(r"[(= ]store[,)]|\bstore\.history\(", entry.text)
        assert entry.uses_store == bool(uses_store), entry.text
    saver = shape_of("langgraph.checkpoint.memory.InMemorySaver")
    assert known_advice([], [saver], []).endswith('store = stanch.open_store("agent.db").')
