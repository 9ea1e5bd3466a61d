"""What goes with ttl, keep_last, prune and the deletions, and what must stay."""

import time
from unittest import mock

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Overwrite

import stanch
from stanch.integrations.langgraph import StanchSaver
from support.graphs import CHANNELS, chat, history, row_counts, talk, thread

pytestmark = pytest.mark.slow

NOTHING = dict.fromkeys(["checkpoints", "writes", "transcripts", "pieces", "threads"], 0)


def texts(store):
    """Pieces this short are not compressed."""
    return b"".join(
        data for (data,) in store._database.rows("SELECT data FROM stanch_graph_pieces")
    )


def test_thread_expires_after_its_last_write_and_then_starts_afresh(store, pass_time):
    graph = chat(StanchSaver(store, ttl="1h"), "delta")
    for turn in range(2):
        talk(graph, 1, start=turn)
        pass_time(3500)
    assert len(graph.get_state(thread()).values["messages"]) == 4

    pass_time(160)

    assert history(graph) == []
    assert row_counts(store) == NOTHING
    assert len(talk(graph, 1)["messages"]) == 2


def test_expired_threads_go_unread_but_never_those_written_without_a_ttl(store, pass_time):
    talk(chat(StanchSaver(store)), 1, thread("kept"))
    graph = chat(StanchSaver(store, ttl=60))
    for number in range(40):  # more than a batch
        graph.update_state(thread(number), {"notes": ["x"]}, as_node="reply")
    pass_time(100)

    talk(graph, 1, thread("new"))

    assert row_counts(store)["threads"] == 2
    assert len(graph.get_state(thread("kept")).values["messages"]) == 2


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_run_that_outlasts_its_thread_is_whole_or_fails(store, pass_time, channel, is_deleted):
    saver = StanchSaver(store, ttl=60)
    graph = chat(saver, channel)
    talk(graph, 1)
    steps = graph.stream(
        {"messages": [HumanMessage("slow")]}, thread(), durability="exit", stream_mode="values"
    )
    next(steps)
    pass_time(100)
    if is_deleted:
        saver.delete_thread("t")

    if is_deleted and channel != "add_messages":
        with pytest.raises(ValueError, match="raise ttl or keep_last"):
            list(steps)
    else:
        list(steps)
        assert len(graph.get_state(thread()).values["messages"]) == 4


@pytest.mark.parametrize("channel", CHANNELS)
def test_keep_last_keeps_the_store_level_and_the_state_right(tmp_path, channel):
    with stanch.open_store(tmp_path / "agent.db") as store:
        graph, model = (
            chat(StanchSaver(store, keep_last=4), channel),
            chat(InMemorySaver(), channel),
        )
        sizes = []
        for turn in range(36):
            for each in (graph, model):
                talk(each, 1, start=turn, route="sub")
                old = each.invoke(Command(resume="yes"), thread())["messages"][:-4]
                removals = [RemoveMessage(message.id) for message in old]
                each.update_state(
                    thread(),
                    {"messages": removals, "notes": Overwrite([turn] * turn)},
                    as_node="reply",
                )
            sizes.append(sum(row_counts(store).values()))

        assert [each[0] for each in history(graph)] == [each[0] for each in history(model)[:4]]
        assert max(sizes[24:]) < 1.3 * max(sizes[:12])


@pytest.mark.parametrize("turns", [2, 4, 6])
def test_pruning_never_empties_a_delta_channel(store, turns):
    saver = StanchSaver(store)
    graph = chat(saver, "delta")
    expected = talk(graph, turns)["messages"]
    for _ in range(3):  # steps that leave the channel alone
        graph.update_state(thread(), {"notes": ["x"]}, as_node="reply")
        saver.prune(["t"])

    assert len(history(graph)) == 1
    assert graph.get_state(thread()).values["messages"] == expected
    saver.copy_thread("t", "copy")
    assert graph.get_state(thread("copy")).values["messages"] == expected


def test_pruning_spares_the_history_of_a_channel_that_is_no_longer_a_delta_channel(store):
    saver = StanchSaver(store)
    expected = talk(chat(saver, "delta"), 2)["messages"]
    graph = chat(saver, "add_messages")
    graph.update_state(thread(), {"notes": ["x"]}, as_node="reply")

    saver.prune(["t"])

    assert graph.get_state(thread()).values["messages"] == expected


@pytest.mark.parametrize("channel", CHANNELS)
def test_deleting_a_run_leaves_the_others_whole_and_takes_what_only_it_used(store, channel):
    saver = StanchSaver(store)
    graph = chat(saver, channel)
    for turn in range(3):
        result = talk(graph, 1, thread(run_id=f"run-{turn}"), start=turn)
    assert b"question 2" in texts(store)

    saver.delete_for_runs(["run-0", "run-2"])

    assert graph.get_state(thread()).values["messages"] == result["messages"][:4]
    assert b"question 2" not in texts(store)
    assert len(talk(graph, 1, thread(run_id="run-3"), start=3)["messages"]) == 6
    saver.delete_for_runs(["run-1", "run-3"])
    assert row_counts(store) == NOTHING


def test_copy_outlives_its_source_and_is_never_overwritten(store):
    saver = StanchSaver(store)
    graph = chat(saver, "transcript")
    talk(graph, 2, route="sub")
    expected = history(graph)
    saver.copy_thread("t", "copy")
    talk(graph, 1, start=2)
    with pytest.raises(ValueError, match="'copy' exists"):
        saver.copy_thread("t", "copy")

    saver.delete_thread("t")

    assert history(graph, thread("copy")) == expected
    assert graph.invoke(Command(resume="yes"), thread("copy"))["notes"][-1].startswith("heard-yes")
    saver.delete_thread("copy")
    assert row_counts(store) == NOTHING


def test_reading_or_deleting_an_unknown_thread_stores_nothing(store):
    saver = StanchSaver(store)

    assert saver.get(thread()) is None
    assert list(saver.list(thread())) == []
    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")

    assert row_counts(store) == NOTHING


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda store: StanchSaver("agent.db"), "open_store"),
        (lambda store: StanchSaver(store, keep_last=0), "keep_last"),
        (lambda store: StanchSaver(store, ttl="soon"), "ttl"),
        (lambda store: StanchSaver(store).prune("thread"), r"Pass \['thread'\]"),
        (lambda store: StanchSaver(store).delete_for_runs("run"), r"Pass \['run'\]"),
        (lambda store: StanchSaver(store).prune(["t"], strategy="all"), "keep_latest"),
        (lambda store: StanchSaver(store).get({}), "thread_id"),
        (lambda store: StanchSaver(store).get(thread("x" * 2000)), "1,000 bytes"),
        (lambda store: StanchSaver(store).import_threads("old.db"), "from a saver"),
    ],
)
def test_mistake_is_named(tmp_path, mistake, words):
    store = stanch.open_store(tmp_path / "agent.db")
    with store, pytest.raises((TypeError, ValueError), match=words):
        mistake(store)


def test_pruning_the_store_deletes_expired_threads_with_no_saver_at_hand(store_url, pass_time):
    with stanch.open_store(store_url) as store:
        talk(chat(StanchSaver(store, ttl=60)), 1)
    pass_time(100)
    with stanch.open_store(store_url) as store:
        store.prune()

        assert row_counts(store) == NOTHING


@pytest.mark.parametrize("skew", [10**6, -(10**6)])
def test_on_postgres_a_wrong_clock_expires_no_thread(postgres, skew):
    real = time.time
    with stanch.open_store(postgres.new_url()) as store:
        graph = chat(StanchSaver(store, ttl="1h"))
        talk(graph, 1, thread("right"))
        with mock.patch("time.time", side_effect=lambda: real() + skew):
            talk(graph, 1, thread("wrong"))
            store.prune()
            assert len(graph.get_state(thread("right")).values["messages"]) == 2
        store.prune()
        assert len(graph.get_state(thread("wrong")).values["messages"]) == 2
