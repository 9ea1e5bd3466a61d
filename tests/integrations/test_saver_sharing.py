"""Threads shared between processes, savers and releases."""

import asyncio
import copy
import lzma
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, Overwrite

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import CHANNELS, chat, history, talk, thread

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]

SPEAKER = """
import sys
import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import CHANNELS, chat, talk, thread

saver = StanchSaver(stanch.open_store(sys.argv[1]), keep_last=5)
graphs = {channel: chat(saver, channel) for channel in CHANNELS}
for line in sys.stdin:
    channel, turn = line.split()
    print(len(talk(graphs[channel], 1, thread(channel), start=int(turn))["messages"]), flush=True)
"""


def test_two_processes_take_turns_through_postgresql_and_lose_nothing(postgres):
    url = postgres.new_url()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = {**os.environ, "PYTHONPATH": str(TESTS)}
    with ExitStack() as stack:
        speakers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", SPEAKER, url], **options))
            for _ in range(2)
        ]
        for channel in CHANNELS:
            for turn in range(40):  # long enough for each to have messages in its cache
                if (channel, turn) == ("delta", 35):
                    postgres.restart()
                print(channel, turn, file=speakers[turn % 2].stdin, flush=True)
                assert speakers[turn % 2].stdout.readline() == f"{2 * turn + 2}\n"

    expected = talk(chat(InMemorySaver()), 40)
    with stanch.open_store(url) as store:
        for channel in CHANNELS:
            assert chat(StanchSaver(store), channel).get_state(thread(channel)).values == expected


def test_pruning_beside_running_conversations_never_harms_them(store):
    saver = StanchSaver(store, ttl="1h")

    def converse(channel):
        return talk(chat(saver, channel), 10, thread(channel))

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(converse, channel) for channel in CHANNELS]
        while not all(each.done() for each in running):
            saver.prune(list(CHANNELS))
            wait(running, timeout=0.01)

    assert [each.result() for each in running] == [talk(chat(InMemorySaver()), 10)] * 3


def test_pruning_spares_writes_that_came_before_the_first_checkpoint(store):
    saver, checkpoint = StanchSaver(store), empty_checkpoint()
    start = {"configurable": {"thread_id": "a", "checkpoint_ns": ""}}
    early = {"configurable": {**start["configurable"], "checkpoint_id": checkpoint["id"]}}

    saver.put_writes(early, [("messages", "hello")], "task")
    saver.prune(["a"])
    saver.put(start, checkpoint, {}, {})

    assert saver.get_tuple(start).pending_writes == [("task", "messages", "hello")]


def test_any_text_is_a_thread_id(store):
    ids = ["a", "A", "a ", "a\0", "\ud800", "'; --", "%s?", "会話", ""]
    saver = StanchSaver(store)
    for id in ids:
        chat(saver).update_state(thread(id), {"notes": [ascii(id)]}, as_node="reply")

    assert [
        (each.config["configurable"]["thread_id"], each.checkpoint["channel_values"]["notes"])
        for each in saver.list(None)
    ] == [(id, [ascii(id)]) for id in ids]


def test_long_history_is_listed_whole_and_filtered(store):
    graph, model = chat(StanchSaver(store)), chat(InMemorySaver())
    for each in (graph, model):
        talk(each, 25)

    assert history(graph) == history(model)
    inputs = graph.get_state_history(thread(), filter={"source": "input"}, limit=24)
    assert [each.metadata["step"] for each in inputs] == list(range(71, 0, -3))


def fill(graph, config):
    """With a fork, parallel tasks, and a subgraph that waits for an answer."""
    talk(graph, 3, config)
    talk(graph, 1, list(graph.get_state_history(config))[3].config, start=3, route="fan")
    talk(graph, 1, config, start=4, route="sub")


def assert_goes_on_alike(graph, model, config):
    assert history(graph, config) == history(model, config)
    assert graph.invoke(Command(resume=1), config) == model.invoke(Command(resume=1), config)
    assert talk(graph, 1, config, start=9) == talk(model, 1, config, start=9)


@pytest.mark.parametrize("channel", CHANNELS)
def test_imported_threads_have_their_history_and_go_on(store, channel):
    model, saver = chat(InMemorySaver(), channel), StanchSaver(store)
    fill(model, thread("a"))
    talk(model, 1, thread("b"))

    assert saver.import_threads(model.checkpointer, ["b", "unknown"]) == 1
    assert saver.get(thread("a")) is None
    assert saver.import_threads(model.checkpointer) == 2

    assert history(chat(saver, channel), thread("b")) == history(model, thread("b"))
    assert_goes_on_alike(chat(saver, channel), model, thread("a"))


def test_import_from_sqlite_saver_sync_or_async(tmp_path, store):
    path, saver = str(tmp_path / "old.db"), StanchSaver(store)

    async def import_async():
        async with AsyncSqliteSaver.from_conn_string(path) as old:
            return await saver.aimport_threads(old, ["a"])

    with SqliteSaver.from_conn_string(path) as old:
        model = chat(old, "delta")
        for id in "ab":
            fill(model, thread(id))
        assert asyncio.run(import_async()) == saver.import_threads(old, ["b"]) == 1
        for id in "ab":
            assert_goes_on_alike(chat(saver, "delta"), model, thread(id))


@pytest.mark.parametrize("channel", ["add_messages", "delta"])  # it has no transcripts
def test_import_from_postgres_saver_in_the_same_schema_sync_or_async(postgres, channel):
    url = postgres.new_url()

    async def import_async():
        async with AsyncPostgresSaver.from_conn_string(url) as old:
            return await saver.aimport_threads(old, ["a"])

    with stanch.open_store(url) as store, PostgresSaver.from_conn_string(url) as old:
        old.setup()
        model, saver = chat(old, channel), StanchSaver(store)
        fill(model, thread("a"))
        talk(model, 2, thread("b"))

        assert asyncio.run(import_async()) == 1
        assert saver.import_threads(old) == 2

        assert history(chat(saver, channel), thread("b")) == history(model, thread("b"))
        assert_goes_on_alike(chat(saver, channel), model, thread("a"))


def test_with_blocks_and_deep_copies_share_the_threads(store):
    async def second_turn(saver):
        async with saver as same:
            talk(chat(copy.deepcopy(chat(same)).checkpointer), 1, start=1)

    with StanchSaver(store) as saver:
        talk(chat(saver), 1)
    asyncio.run(second_turn(saver))

    assert len(chat(saver).get_state(thread()).values["messages"]) == 4


def test_pruned_delta_channel_moves_between_stores_whole(tmp_path, store):
    with stanch.open_store(tmp_path / "old.db") as old:
        model = chat(StanchSaver(old, keep_last=3), "delta")
        expected = talk(model, 6)

        assert StanchSaver(store, keep_last=2).import_threads(model.checkpointer) == 1

    graph = chat(StanchSaver(store), "delta")
    assert len(history(graph)) == 2
    assert graph.get_state(thread()).values == expected


def fill_fixture(saver):
    """What tests/fixtures/langgraph-v1.sql.xz was made with. It uses every kind of record."""
    for channel in CHANNELS:
        graph, config = chat(saver, channel), thread(channel)
        opening = [AIMessage("long " * 200 * (n == 0), id=str(n)) for n in range(70)]
        change = {
            "messages": Overwrite(opening),
            "notes": list(range(200)),
            "files": {str(n): "text" for n in range(70)},
        }
        talk(graph, 1, config, start=-1)
        graph.update_state(config, change, as_node="reply")
        fill(graph, config)


def test_version_1_of_the_tables_is_still_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "v1.db")) as database:
        dump = (TESTS / "fixtures" / "langgraph-v1.sql.xz").read_bytes()
        database.executescript(lzma.decompress(dump).decode())
    fill_fixture(memory := InMemorySaver())

    with stanch.open_store(tmp_path / "v1.db") as store:
        for channel in CHANNELS:
            graph = chat(StanchSaver(store), channel)
            assert_goes_on_alike(graph, chat(memory, channel), thread(channel))
