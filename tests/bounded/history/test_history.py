"""A History keeps the whole conversation, and gives windows and summaries of it."""

import asyncio
import copy
import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from stanch import StoreError, UnsupportedValue
from stanch.bounded._db import expiry
from stanch.bounded._history import history as history_module
from stanch.bounded._history import transcripts
from stanch.bounded._history.messages import describe
from stanch.bounded._history.windows import window_limits, window_of
from support.conversations import SHAPES, Chat

SIZES = st.integers(0, 200)


@pytest.mark.parametrize("shape", SHAPES)
def test_windows_obey_the_provider_whatever_is_done(store, shape):
    class Conversation(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.history, self.talk, self.steps = store.history(uuid.uuid4().hex), shape(), []
            self.add([self.talk.system()])
            self.ask(0)

        def add(self, step):
            self.history.extend(step)
            self.steps.append(step)

        @rule(size=SIZES)
        def ask(self, size):
            self.add([self.talk.user(size)])

        @rule(size=SIZES)
        def answer(self, size):
            self.add(self.talk.answer(size))

        @rule(calls=st.integers(1, 9), size=SIZES)
        def use_tools(self, calls, size):
            self.add(self.talk.tool_step(calls, size))

        @rule()
        def remind(self):
            self.add([self.talk.system()])

        @precondition(lambda self: len(self.steps) > 2)
        @rule()
        def undo(self):
            for message in reversed(self.steps.pop()):
                assert self.history.pop() == message

        @rule(turns=st.none() | st.integers(1, 4), tokens=st.none() | st.integers(1, 1500))
        def look(self, turns, tokens):
            messages = list(itertools.chain(*self.steps))
            window = self.history.window(turns=turns, tokens=tokens)

            self.talk.assert_valid(window)
            spoken = [each for each in window if each.get("role") != "system"]
            assert (window[0], window[-1]) == (messages[0], messages[-1])
            assert self.talk.is_user(spoken[0])
            assert sum(map(self.talk.is_user, window)) <= (turns or 50)
            entries = list(itertools.starmap(describe, enumerate(messages)))
            in_memory = window_of(entries, window_limits(turns, tokens, None))
            assert window == [each.message for each in in_memory.entries]
            assert (list(self.history), len(self.history)) == (messages, len(messages))

    chosen = settings(
        max_examples=10, stateful_step_count=30, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(Conversation, settings=chosen)


def test_messages_are_snapshots_and_a_bad_one_spoils_nothing(store):
    history, message = (
        store.history("\0'; -- é"),
        {"role": "user", "content": ["\ud800", 10**5000]},
    )
    history.append(message)
    message["content"].clear()

    with pytest.raises(UnsupportedValue, match=r"messages\[1\].*content"):
        history.extend([{"content": "fine"}, {"content": object()}])
    with pytest.raises(TypeError, match="Use append"):
        history.extend(message)

    assert history.window(bytes="1MB") == [{"role": "user", "content": ["\ud800", 10**5000]}]
    assert store.history("other").window() == []


def test_window_of_one_endless_turn_reads_only_its_ends(store, monkeypatch):
    talk, history = Chat(), store.history("loop")
    opening, steps = [talk.system(), talk.user()], [talk.tool_step(1) for _ in range(1000)]
    history.extend(itertools.chain(opening, *steps))
    read = []
    monkeypatch.setattr(transcripts, "describe", lambda *row: read.append(row) or describe(*row))

    window = history.window(bytes=1000)

    assert window == [*opening, *itertools.chain(*steps[-6:])]
    assert len(read) < 40


def test_concurrent_turns_stay_whole(store):
    def work(worker):
        for turn in range(15):
            store.history("shared").extend([[worker, turn, half] for half in (0, 1)])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))

    messages = list(store.history("shared"))
    assert sorted(messages) == [
        list(each) for each in itertools.product(range(4), range(15), (0, 1))
    ]
    assert [each[:2] for each in messages[::2]] == [each[:2] for each in messages[1::2]]


def test_clearing_during_a_read_is_an_error_and_not_a_short_transcript(store):
    history = store.history("a")
    history.extend(range(100))
    reading = iter(history)
    next(reading)
    history.clear()
    history.extend(range(100))

    with pytest.raises(StoreError, match="Read it again"):
        list(reading)


def test_ttl_runs_from_the_last_append_and_rows_go_by_themselves(store, monkeypatch, pass_time):
    brief, lasting = store.history("brief", ttl="1h"), store.history("lasting")
    monkeypatch.setattr(transcripts, "_EXPIRY_BATCH_ROWS", 4)
    brief.extend(range(9))
    lasting.append("kept")
    pass_time(50 * 60)
    brief.append(9)
    pass_time(50 * 60)
    assert list(brief) == list(range(10))

    pass_time(11 * 60)
    assert (len(brief), brief.window()) == (0, [])
    with pytest.raises(IndexError):
        brief.pop()
    brief.append("anew")
    expiry._due.clear()  # a minute has passed
    for _ in range(3):
        lasting.append("kept")

    assert (list(brief), list(lasting)) == (["anew"], ["kept"] * 4)
    assert store._database.rows("SELECT count(*) FROM stanch_history_messages") == [(5,)]
    assert store._database.rows("SELECT count(*) FROM stanch_histories") == [(2,)]


@pytest.mark.parametrize("shape", SHAPES)
def test_summary_takes_each_older_message_once_in_whole_steps(store, shape, monkeypatch):
    monkeypatch.setattr(history_module, "_SUMMARY_INPUT_BYTES", 700)
    talk, folded = shape(), []

    def summarize(summary, messages):
        talk.assert_valid(messages)
        assert summary == (f"{len(folded)} messages" if folded else None)
        folded.extend(messages)
        return f"{len(folded)} messages"

    history = store.history("a", summarize=summarize)
    history.append(system := talk.system())
    for turn in range(20):
        history.extend([talk.user(), *talk.tool_step(2), *talk.answer()])
        if turn > 10:
            window = history.window(bytes=2000)
            assert len(json.dumps(window)) <= 2000

    assert window[0] == system
    assert window[1]["content"].endswith(f"\n{len(folded)} messages")
    assert [system, *folded, *window[2:]] == list(history)
    assert store.history("a").window(bytes=2000) == window
    assert history.window(turns=20) == list(history)


def test_failed_summary_loses_nothing_and_popped_messages_leave_it(store):
    talk, answers = Chat(), iter([None, "first", "second"])
    history = store.history("a", summarize=lambda summary, messages: f"{summary} {next(answers)}")
    history.extend([talk.user(), talk.user()])
    with pytest.raises(TypeError, match="return a string"):
        store.history("a", summarize=lambda *_: next(answers)).window(turns=1)
    assert history.window(turns=1)[0]["content"].endswith("None first")

    history.pop(), history.pop()
    history.extend([talk.user(), talk.user()])

    assert history.window(turns=1)[0]["content"].endswith("None second")


def test_async_forms(store):
    async def summarize(summary, messages):
        return "earlier"

    async def main():
        talk, history = Chat(), store.history("a", summarize=summarize)
        messages = [talk.user() for _ in range(40)]
        await history.aappend(messages[0])
        await history.aextend(messages[1:])
        with pytest.raises(TypeError, match="awindow"):
            history.window(turns=1)

        summary, last = await history.awindow(turns=1)
        assert (summary["content"][-7:], last) == ("earlier", messages[-1])
        assert [each async for each in history] == messages
        assert await history.apop() == messages[-1]
        assert (await history.atail(2), await history.atail(0)) == (messages[-3:-1], [])
        await history.aclear()
        assert await history.awindow() == []

    asyncio.run(main())


def test_tagged_messages_are_stored_once(store):
    history = store.history("a")
    history._extend_once([("x", 1), ("y", 2), ("x", 3)])
    history._extend_once([("y", 4), ("z", 5)])
    assert list(history) == [1, 2, 5]


def test_a_cycle_or_a_great_depth_does_not_spoil_the_window(store):
    cycle, deep = ["x" * 1000], []
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    history = store.history("odd")
    history.extend({"role": "user", "content": each} for each in (deep, cycle, "hi"))

    assert [len(history.window(bytes=size)) for size in (500, 2000, 20_000)] == [1, 2, 3]


def test_messages_without_a_role_field_are_still_windowed(store):
    lines, pairs = store.history("lines"), store.history("pairs")
    lines.extend(["one", {"text": "two"}, "three"])
    pairs.extend([("system", "Be brief."), *[("user", "Tea?"), ("assistant", "Yes.")] * 3])

    assert lines.window(turns=2) == [{"text": "two"}, "three"]
    assert [role for role, _ in pairs.window(turns=1)] == ["system", "user", "assistant"]


@pytest.mark.parametrize("length", [0, 1, 40])
def test_indexes_and_slices_are_those_of_a_list(store, length):
    history, model = store.history("a"), list(range(length))
    history.extend(model)
    places = [-41, -40, -3, -1, 0, 1, 39, 40]

    for place in places:
        if -length <= place < length:
            assert history[place] == model[place]
        else:
            with pytest.raises(IndexError):
                history[place]
    for part in itertools.product([None, *places[::2]], [None, *places[1::2]], [None, 3, -1, -2]):
        assert history[slice(*part)] == model[slice(*part)]
    assert list(reversed(history)) == model[::-1]
    with pytest.raises(TypeError):
        history["role"]


def test_deep_copy_is_the_same_conversation(store):
    twin, its_store = copy.deepcopy([store.history("a"), store])
    twin.append("hi")

    assert its_store is store
    assert list(store.history("a")) == ["hi"]
