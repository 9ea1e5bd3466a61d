"""Run the examples of the pages that belong to no one feature."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.recipes import read_recipes, run_recipes

pytestmark = pytest.mark.slow

BOT = """
import uuid
from types import SimpleNamespace

threads = {}

async def ainvoke(state, config):
    threads[config] = state["messages"][0] * 500

graph = SimpleNamespace(ainvoke=ainvoke)
new_thread = uuid.uuid4
"""


def test_readme_gives_a_graph_its_checkpointer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": ["Hi"]})
    builder.add_edge(START, "reply")
    config = {"configurable": {"thread_id": "1"}}

    names = run_recipes("../README.md", stanch=stanch, builder=builder, StanchSaver=StanchSaver)

    with names["store"]:
        names["graph"].invoke({"messages": ["Hello"]}, config)
        assert len(names["graph"].get_state(config).values["messages"]) == 2


def test_finding_a_leak_begins_with_a_target_and_a_marked_loop(shop):
    smoke, loop = read_recipes("finding-a-leak.md", "Choose a command")
    shop.write("bot.py", BOT)
    shop.write("smoke.py", f"from bot import new_thread\n{smoke}")
    done = []

    result = shop.stanch("check", "smoke.py:one_ticket", "--units", 60, "--json", "report.json")
    exec(loop, {"tasks": "ab", "agent": SimpleNamespace(work=done.append)})

    assert result.first["holder"] == "bot.threads"
    assert done == ["a", "b"]


def test_probe_started_from_code_leaves_a_recording(shop):
    [start] = read_recipes("services.md", "Start the probe from code")
    shop.write("agent.py", start)

    done = subprocess.run([sys.executable, "agent.py"], cwd=shop.folder, capture_output=True)

    assert done.returncode == 0, done.stderr
    assert list((shop.folder / "recording").iterdir())
