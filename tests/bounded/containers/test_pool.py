"""A Pool builds each client once, shares it, and closes it only when no lease holds it."""

import asyncio
import gc
import random
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from stanch import Pool
from stanch.guard._relief import shrink_caches


class Client:
    def __init__(self, key):
        self.key, self.closes, self.closed = key, 0, threading.Event()

    def close(self):
        self.closes += 1
        self.closed.set()


def use(pool, key):
    with pool.lease(key) as client:
        return client


def test_least_recently_used_is_closed_before_the_next_is_built():
    events = []
    pool = Pool(
        lambda key: events.append(key) or key, max_items=2, close=lambda key: events.append(-key)
    )

    for key in (1, 2, 1, 3):
        use(pool, key)

    assert events == [1, 2, -2, 3]
    assert (len(pool), 1 in pool, 2 in pool) == (2, True, False)


def test_leased_client_outlasts_eviction_pressure_and_close():
    pool = Pool(Client, max_items=1)
    with pool.lease("a") as first:
        second = use(pool, "b")
        shrink_caches()
        assert second.closes == 1
        assert pool.evict("a")
        with pool.lease("a") as third:
            pool.close()
            assert (first.closes, third.closes) == (0, 0)
    assert (first.closes, third.closes) == (1, 1)
    with pytest.raises(RuntimeError, match="Pool is closed"):
        use(pool, "a")


def test_idle_client_is_closed_with_no_further_call():
    pool = Pool(Client, idle="20ms")
    for _ in range(2):
        with pool.lease("kept") as kept:
            assert use(pool, "idle").closed.wait(60)
            assert not kept.closes
        assert kept.closed.wait(60)


def test_threads_never_see_a_closed_client_or_two_for_one_key():
    built, live = [], set()

    def build(key):
        assert key not in live
        live.add(key)
        built.append(client := Client(key))
        return client

    def work(seed):
        for key in random.Random(seed).choices(range(6), k=500):
            with pool.lease(key) as client:
                assert (client.key, client.closes) == (key, 0)

    pool = Pool(
        build, max_items=3, idle=0, close=lambda each: (each.close(), live.remove(each.key))
    )
    with pool, ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))

    assert {client.closes for client in built} == {1}


def test_slow_build_happens_once_and_holds_up_no_other_key():
    started, go, calls = threading.Event(), threading.Event(), []

    def build(key):
        calls.append(key)
        if key == "slow":
            started.set()
            assert go.wait(60)
        return Client(key)

    with Pool(build) as pool, ThreadPoolExecutor(4) as threads:
        waiting = [threads.submit(use, pool, "slow") for _ in range(4)]
        assert started.wait(60)
        use(pool, "quick")
        go.set()
        assert len({id(each.result()) for each in waiting}) == 1
    assert calls == ["slow", "quick"]


def test_failed_build_is_not_kept_and_failed_close_is_logged(caplog):
    divisors = iter([0, 1])
    pool = Pool(lambda: 1 / next(divisors), close=lambda client: client.missing)
    with pytest.raises(ZeroDivisionError):
        use(pool, "a")
    assert use(pool, "a") == 1

    pool.close()

    assert "Closing a client of a Pool failed" in caplog.text
    assert len(pool) == 0


def test_factory_that_leases_its_own_key_fails_rather_than_hangs():
    pool = Pool(lambda key: use(pool, key))
    with pytest.raises(RuntimeError, match="itself building"):
        use(pool, "a")


class AsyncClient:
    closed_on = None

    async def aclose(self):
        await asyncio.sleep(0)
        self.closed_on = asyncio.get_running_loop()


async def ause(pool, key):
    async with pool.lease(key) as client:
        return client


def test_async_client_is_built_once_despite_a_cancel_and_closed_on_its_loop():
    async def main():
        started, go, built = asyncio.Event(), asyncio.Event(), []

        async def build(key):
            built.append(AsyncClient())
            started.set()
            await go.wait()
            return built[-1]

        async with Pool(build, max_items=1) as pool:
            with pytest.raises(TypeError, match="async with"):
                use(pool, "a")
            builder, waiter, *others = [asyncio.create_task(ause(pool, "a")) for _ in range(9)]
            await started.wait()
            builder.cancel()
            waiter.cancel()
            go.set()
            assert set(await asyncio.gather(*others)) == {built[0]}
            await ause(pool, "b")
            assert [each.closed_on for each in built] == [asyncio.get_running_loop(), None]
        assert built[1].closed_on is asyncio.get_running_loop()

    asyncio.run(main())


def test_async_client_is_still_closed_after_its_loop_has_ended():
    with Pool(AsyncClient) as pool:
        client = asyncio.run(ause(pool, "a"))
    assert client.closed_on is not None


def test_dropped_pool_closes_its_clients():
    client = use(Pool(Client, idle="1h"), "a")
    assert client.closed.wait(60)


def test_cuda_cache_is_emptied_once_the_model_is_gone(monkeypatch):
    alive_when_emptied = []
    cuda = types.SimpleNamespace(
        is_initialized=lambda: True, empty_cache=lambda: alive_when_emptied.append(model())
    )
    pool = Pool(Client)
    with pool.lease("a") as leased:
        leased.cycle, model = leased, weakref.ref(leased)
    del leased
    gc.collect()
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))

    pool.close()

    assert alive_when_emptied == [None]


def test_each_process_closes_only_its_own_clients_at_exit():
    program = """if True:
        import os, sys, stanch
        who = "parent"
        pool = stanch.Pool(lambda key: who, close=lambda client: print(who, "closed", client))
        with pool.lease("a"):
            pass
        if os.fork():
            os.wait()
        else:
            who = "child"
            with pool.lease("a"):
                pass
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("child closed child\nparent closed parent\n", "")


@pytest.mark.parametrize("bad", [{"max_items": 0}, {"idle": "soon"}, {"close": 3}, {"factory": 3}])
def test_bad_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(bad))} must be"):
        Pool(**{"factory": Client, **bad})


@pytest.mark.parametrize("ending", ["idle", "close"])
def test_client_whose_only_caller_was_cancelled_is_still_closed(ending):
    async def main():
        building, may_finish, closed = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def build():
            building.set()
            await may_finish.wait()

        async def close(client):
            closed.set()

        pool = Pool(build, idle=0.01 if ending == "idle" else None, close=close)
        caller = asyncio.create_task(pool.lease().__aenter__())
        await building.wait()
        caller.cancel()
        await asyncio.wait([caller])
        if ending == "close":
            await pool.aclose()
        may_finish.set()
        return await asyncio.wait_for(closed.wait(), 60)

    assert asyncio.run(main())


def test_eviction_just_as_one_lease_ends_spares_the_client_for_the_other(monkeypatch):
    closed = []
    pool = Pool(lambda key: key, max_items=1, close=closed.append)
    end_lease = pool._cache._end_lease

    def end_lease_and_be_overtaken(slot):
        rest = end_lease(slot)
        pool.evict("a")
        return rest

    with pool.lease("b"), pool.lease("a"):  # over the limit, so each release has more to do
        with pool.lease("a"):
            monkeypatch.setattr(pool._cache, "_end_lease", end_lease_and_be_overtaken)
        assert closed == []
    assert closed == ["a"]
