"""A SessionMap stays within its limits, and restores what it evicted to a store."""

import asyncio
import dataclasses
import logging
import multiprocessing
import queue
import random
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import stanch
from stanch import SessionMap, UnsupportedValue
from stanch.bounded._containers import session_map
from stanch.guard._relief import shrink_caches


def test_least_recently_used_goes_to_the_callback():
    evicted = []
    sessions = SessionMap(
        lambda key: [key], max_items=2, on_evict=lambda *pair: evicted.append(pair)
    )
    for key in "abac":
        sessions[key].append("said")

    assert evicted == [("b", ["b", "said"])]
    assert dict(sessions) == {"a": ["a", "said", "said"], "c": ["c", "said"]}
    assert (sessions.get("b"), "b" in sessions, sessions.pop("b", 7)) == (None, False, 7)
    del sessions["a"]
    assert (list(sessions), len(evicted)) == (["c"], 1)


def test_without_a_factory_it_is_a_dict():
    sessions = SessionMap(max_items=1)
    sessions["a"], sessions["a"], sessions["b"] = 1, 2, 3
    assert sessions.items() == [("b", 3)]
    with pytest.raises(KeyError, match="a"):
        sessions["a"]
    with pytest.raises(KeyError, match="a"):
        del sessions["a"]


def test_growth_after_a_session_was_handed_out_counts_towards_max_bytes():
    sessions = SessionMap(list, max_bytes="350 KB")
    for key in range(20):
        sessions[key].append(
            {"text": str(key % 10) * 100_000, "shared": [logging.root, sessions, sys]}
        )

    assert list(sessions) == [16, 17, 18, 19]


def test_session_larger_than_the_limit_stays_while_it_is_the_one_in_use():
    sessions = SessionMap(list, max_bytes=2, size=len)
    for _ in range(5):
        sessions["a"].append(1)
    assert len(sessions["a"]) == 5
    sessions["b"]
    assert list(sessions) == ["b"]


def test_idle_session_is_evicted_with_no_further_call():
    evicted = queue.Queue()
    sessions = SessionMap(dict, idle="20ms", on_evict=lambda key, session: evicted.put(key))
    with sessions.lease("busy"):
        sessions["idle"]
        assert evicted.get(timeout=60) == "idle"
    assert evicted.get(timeout=60) == "busy"


def test_threads_lose_no_update_through_eviction_and_restoring(store):
    sessions = SessionMap(list, max_items=2, store=store)

    def work(worker):
        for turn, key in enumerate(random.Random(worker).choices(range(8), k=40)):
            with sessions.lease(key) as session:
                session.append((worker, turn))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))

    assert len(sessions) <= 2
    said = sorted(each for key in range(8) for each in sessions[key])
    assert said == [(worker, turn) for worker in range(4) for turn in range(40)]


def test_stored_sessions_are_found_deleted_and_kept_apart(store):
    sessions = SessionMap(max_items=1, store=store)
    keys = ["1", 1, ("1", 1), "\0\ud800é", uuid.UUID(int=1)]
    for number, key in enumerate(keys):
        sessions[key] = number

    assert all(key in sessions for key in keys)
    assert "1" not in SessionMap(store=store, name="other")
    assert [sessions.pop(key) for key in keys] == list(range(5))
    assert not any(key in sessions for key in keys)
    with pytest.raises(TypeError, match="session's key"):
        sessions[object()] = 1


def test_stored_session_expires(store):
    with SessionMap(list, store=store, ttl=0) as sessions:
        sessions["a"].append(1)

    assert SessionMap(store=store).get("a") is None
    assert store._database.expire() == 1


@dataclasses.dataclass
class Agent:
    name: str


def test_session_that_could_not_come_back_is_refused_at_once(store):
    with pytest.raises(TypeError, match=r"Agent would come back .* as a dict"):
        SessionMap(Agent, store=store)["a"]
    with pytest.raises(UnsupportedValue, match="lock"):
        SessionMap(lambda: {"lock": threading.Lock()}, store=store)["a"]

    sessions = SessionMap(Agent, max_items=1, store=store, dump=lambda each: each.name, load=Agent)
    sessions["a"].name = "renamed"
    sessions["b"]
    assert sessions["a"] == Agent("renamed")


def test_session_that_cannot_be_saved_is_kept_and_the_others_still_go(store, caplog):
    sessions = SessionMap(list, max_items=2, store=store)
    sessions["spoilt"].append(lock := threading.Lock())
    for key in range(10):
        sessions[key].append(key)

    assert "could not evict" in caplog.text
    assert len(sessions) <= 3
    assert sessions["spoilt"] == [lock]
    with pytest.raises(UnsupportedValue):
        sessions.close()
    assert SessionMap(store=store)._lifecycle.restore(9) == [9]
    sessions.values()[0].clear()


def test_pressure_moves_sessions_only_where_there_is_a_store(store, monkeypatch):
    recent = SessionMap(list, store=store, name="recent")
    monkeypatch.setattr(session_map, "_GRACE_SECONDS", 0)
    maps = [recent, SessionMap(list, store=store), SessionMap(list)]
    for sessions in maps:
        sessions["a"].append(1)

    shrink_caches()

    assert [(len(each), each["a"]) for each in maps] == [(1, [1]), (0, [1]), (1, [1])]


def test_async_factory_and_callback(store):
    async def main():
        evicted = []

        async def make(key):
            return [key]

        async def on_evict(key, session):
            evicted.append((key, asyncio.get_running_loop()))

        async with SessionMap(make, max_items=1, store=store, on_evict=on_evict) as sessions:
            for key in "aba":
                async with sessions.lease(key) as session:
                    session.append("said")
        assert session == ["a", "said", "said"]
        assert evicted == [(key, asyncio.get_running_loop()) for key in "aba"]

    asyncio.run(main())


@pytest.mark.parametrize(
    "ending", ["", "store.close()", "del sessions", "del sessions; store.close()"]
)
def test_sessions_in_memory_are_saved_however_the_program_ends(tmp_path, ending):
    program = f"""if True:
        import sys, stanch
        store = stanch.open_store(sys.argv[1])
        sessions = stanch.SessionMap(list, store=store)
        for key in range(50):
            sessions[key].append(key)
        {ending}
    """
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "a.db"], capture_output=True, timeout=120
    )

    assert done.stderr == b""
    with stanch.open_store(tmp_path / "a.db") as store:
        sessions = SessionMap(store=store)
        assert [sessions[key] for key in range(50)] == [[key] for key in range(50)]


@pytest.mark.parametrize(
    "bad", [{"max_bytes": "lots"}, {"ttl": "1h"}, {"store": "a.db"}, {"size": 1}]
)
def test_bad_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(bad))}"):
        SessionMap(list, **bad)


def test_check_knows_that_a_map_which_is_still_filling_is_bounded(shop):
    source = """
        import stanch, uuid
        sessions = stanch.SessionMap(lambda key: [bytes(3000)], max_items=1000)
        def step():
            sessions[uuid.uuid4().hex]
    """
    result = shop.check(source, units=120)

    assert result.verdict == "bounded", result.stdout
    assert result.first["cap_bytes"] == pytest.approx(3_400_000, rel=0.2)


def test_a_session_that_is_leased_when_the_store_closes_is_saved(store_url):
    with stanch.open_store(store_url) as store:
        sessions = SessionMap(list, store=store)
        sessions["a"].append("tea")
        with sessions.lease("a") as session:
            session.append("milk")
            store.close()

    with stanch.open_store(store_url) as store:
        assert SessionMap(list, store=store)["a"] == ["tea", "milk"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_saves_its_sessions_as_it_returns(store):
    sessions = SessionMap(list, store=store)
    worker = multiprocessing.get_context("fork").Process(target=lambda: sessions["a"].append("tea"))
    worker.start()
    worker.join()

    assert sessions["a"] == ["tea"]


def test_a_loop_can_ask_for_a_session_whose_async_callback_it_is_running(caplog):
    async def main():
        leaving, may_end, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def on_evict(key, session):
            leaving.set()
            await may_end.wait()
            ended.set()

        sessions = SessionMap(list, max_items=1, on_evict=on_evict)
        sessions["a"].append("old")
        other = asyncio.create_task(asyncio.to_thread(sessions.__getitem__, "b"))
        await leaving.wait()
        assert sessions["a"] == []
        may_end.set()
        await asyncio.gather(other, ended.wait())

    asyncio.run(main())
    assert not caplog.records


def test_setdefault_prefers_the_stored_session(store):
    sessions = SessionMap(max_items=1, store=store)
    for key in "aba":
        sessions.setdefault(key, []).append(key)

    assert (sessions["a"], sessions["b"]) == (["a", "a"], ["b"])
