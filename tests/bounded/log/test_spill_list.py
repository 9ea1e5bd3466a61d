"""A SpillList behaves as a list does."""

import copy
import gc
import itertools
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import stanch
from stanch.guard._relief import shrink_caches

ITEMS = st.one_of(
    st.none(),
    st.integers(),
    st.text(max_size=20),
    st.dictionaries(st.text(max_size=3), st.tuples(st.binary(max_size=3)), max_size=2),
    st.integers(0, 3).map(lambda digit: str(digit) * 20_000),  # large enough to be stored apart
)
INDEXES = st.integers(-30, 30)


def test_any_sequence_of_operations_matches_a_list(store, monkeypatch):
    monkeypatch.setattr("stanch.bounded._log.spill_list._TAIL_BYTES", 200)
    monkeypatch.setattr("stanch.bounded._log.reader._ITEM_BYTES_PER_FETCH", 150)
    names = map(str, itertools.count())

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.name = next(names)
            self.model, self.real = [], run.list(self.name)

        @rule(item=ITEMS)
        def append(self, item):
            self.model.append(item)
            self.real.append(item)

        @rule(items=st.lists(ITEMS, max_size=8))
        def extend(self, items):
            self.model.extend(items)
            self.real.extend(iter(items))

        @rule(index=INDEXES)
        def get(self, index):
            if -len(self.model) <= index < len(self.model):
                assert self.real[index] == self.model[index]
            else:
                with pytest.raises(IndexError):
                    self.real[index]

        @rule(cut=st.builds(slice, *[st.none() | INDEXES] * 2, st.none() | INDEXES.filter(bool)))
        def cut(self, cut):
            assert self.real[cut] == self.model[cut]

        @rule(item=ITEMS)
        def search(self, item):
            assert (item in self.real) == (item in self.model)
            assert self.real.count(item) == self.model.count(item)
            assert item not in self.model or self.real.index(item) == self.model.index(item)

        @rule()
        def iterate(self):
            assert list(self.real) == self.model
            assert list(reversed(self.real)) == self.model[::-1]
            assert self.real == self.model != [*self.model, 0] != self.real

        @rule()
        def read_back(self):
            run.flush()
            assert list(store.load_execution(run.id).list(self.name)) == self.model

        @rule()
        def come_under_pressure(self):
            shrink_caches()

        @rule()
        def let_go_and_ask_again(self):
            del self.real
            self.real = run.list(self.name)

        @invariant()
        def has_the_same_length(self):
            assert (len(self.real), bool(self.real)) == (len(self.model), bool(self.model))

    limits = settings(
        max_examples=30, stateful_step_count=30, deadline=None, derandomize=True, database=None
    )
    with store.execution("lists") as run:
        run_state_machine_as_test(Machine, settings=limits)


def test_threads_can_append_at_once(store):
    def work(thread):
        for index in range(300):
            run.list("items").append([thread, index, "x" * 500])

    with store.execution("run") as run, ThreadPoolExecutor(4) as pool:
        items = run.list("items")
        list(pool.map(work, range(4)))
        seen = list(items)

    assert seen == store.load_execution(run.id).list("items")
    for thread in range(4):
        assert [item[1] for item in seen if item[0] == thread] == list(range(300))


def test_it_can_grow_while_it_is_iterated():
    items = stanch.SpillList([1, 2])
    items.extend(items)
    for item in items:
        if item == 2:
            items.append(3)

    assert items == [1, 2, 1, 2, 3, 3]


def test_misuse_raises_as_with_a_list(store):
    with store.execution("run") as run:
        items = run.list("items")
        items.append(1)
        with pytest.raises(stanch.UnsupportedValue):
            items.append(object())
        with pytest.raises(TypeError):
            items["0"]
        assert items == [1]

    with pytest.raises(TypeError, match="read back"):
        store.load_execution(run.id).list("items").append(2)


def test_one_made_directly_stays_small_and_removes_its_file(tmp_path):
    tracemalloc.start()
    try:
        items = stanch.SpillList((f"{n:>10000}" for n in range(4000)), folder=tmp_path)
        total = sum(map(int, items))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert total == sum(range(4000))
    assert peak < 10 * 2**20
    assert list(tmp_path.iterdir())
    del items
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(duplicate):
    first = stanch.SpillList([1])
    second = duplicate(first)
    first += [2]
    second.append(3)

    assert (list(first), list(second)) == ([1, 2], [1, 3])


def test_list_outlives_the_cleaning_of_its_temporary_folder(tmp_path):
    items = stanch.SpillList(range(10_000), folder=tmp_path)
    assert items[0] == 0
    shutil.rmtree(next(tmp_path.iterdir()))

    items.extend(range(10_000, 20_000))

    assert items[10_000] == 10_000
