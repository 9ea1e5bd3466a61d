"""A PostgreSQL store that the first release wrote, with every part in it, opens whole."""

import lzma

import psycopg
import pytest
from langgraph.graph import START, MessagesState, StateGraph

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import thread
from support.manual import ROOT
from support.stores import contents, fill

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("migrates_first", [False, True])
def test_dump_of_version_1_is_read_written_and_erased_from(shop, postgres, migrates_first):
    url = postgres.new_url()
    with psycopg.connect(url) as connection:
        connection.execute(
            lzma.decompress((ROOT / "tests/fixtures/postgres-v1.sql.xz").read_bytes())
        )
    if migrates_first:
        assert shop.stanch("log", url, "migrate").status == 0

    with stanch.open_store(url) as store:
        builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": ["Yes."]})
        graph = builder.add_edge(START, "reply").compile(checkpointer=StanchSaver(store))
        [run] = store.executions()
        forgotten = store.forget("ann")
        fill(store, "cy", "new")

        assert (forgotten.histories, forgotten.sessions, forgotten.threads) == (1, 1, 1)
        assert [call.result for call in run.tool_calls()] == ["0123456789" * 30_000]
        assert (run.status, run.keys(), run.list("outputs")) == ("completed", [], ["done"])
        assert contents(store, "cy") == ["new"] * 3
        assert contents(store, "bob") == [
            {"role": "user", "content": "bob"},
            {"role": "assistant", "content": "Yes."},
            {"cart": ["bob"]},
        ]
        messages = graph.invoke({"messages": ["Sure?"]}, thread("bob"))["messages"]
        assert [each.text for each in messages] == ["bob", "Yes.", "Sure?", "Yes."]
