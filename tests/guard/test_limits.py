"""The steps under pressure, on this process's real memory."""

import asyncio
import gc
import os
import pickle
import threading

import pytest

from stanch import MemoryLimitExceeded, Pool, StoreError, on_pressure
from stanch._system.memory import resident_bytes
from stanch.guard import _limits

MIB = 1 << 20


@pytest.fixture
def steps():
    return []


@pytest.fixture
def guard(steps):
    """Its limit leaves the process as it is now unpressed."""
    gc.collect()
    _limits._process.reset()
    limit = round(resident_bytes(os.getpid()) / 0.85) + 16 * MIB
    return _limits.MemoryGuard(limit, flush=lambda: steps.append("flush"))


def too_much(guard):
    return b"x" * (guard.limit_bytes - resident_bytes(os.getpid()) + 48 * MIB)


def test_nothing_is_done_without_pressure(guard, steps):
    with on_pressure(lambda: steps.append("callback")):
        guard.admit()
    assert steps == []


def test_callback_that_frees_enough_is_the_last_step(guard, steps, monkeypatch, caplog):
    monkeypatch.setattr(_limits, "collect_and_trim", lambda: steps.append("collect"))
    cache = [too_much(guard)]
    on_pressure(lambda: steps.append("cancelled")).cancel()
    with on_pressure(lambda: 1 / 0), on_pressure(guard.admit), on_pressure(cache.clear):
        guard.admit()

    assert (steps, cache) == (["flush"], [])
    assert "ZeroDivisionError" in caplog.text


def test_unleased_models_and_cycles_are_freed(guard):
    pool = Pool(lambda: [too_much(guard)])
    with pool.lease() as model:
        model.append(model)
    del model

    guard.admit()

    assert len(pool) == 0
    assert resident_bytes(os.getpid()) < guard.limit_bytes


@pytest.mark.parametrize("is_async", [False, True])
def test_new_work_is_held_back_until_other_work_ends(guard, monkeypatch, is_async):
    monkeypatch.setattr(_limits, "_HOLD_SECONDS", 120)
    other_work, pressed = [too_much(guard)], threading.Event()

    def finish():
        pressed.wait(60)
        threading.Event().wait(0.3)
        other_work.clear()

    async def main():
        held = asyncio.create_task(guard.aadmit())
        await asyncio.to_thread(pressed.wait, 60)
        await asyncio.sleep(0.3)
        assert not held.done()
        other_work.clear()
        await held

    with on_pressure(pressed.set):
        if is_async:
            asyncio.run(main())
        else:
            threading.Thread(target=finish).start()
            guard.admit()
    assert not other_work


@pytest.mark.parametrize("is_async", [False, True])
def test_work_is_refused_last_and_after_a_flush(guard, steps, monkeypatch, is_async):
    monkeypatch.setattr(_limits, "_HOLD_SECONDS", 0.1)
    leak = [too_much(guard)]
    with (
        on_pressure(lambda: steps.append("callback")),
        pytest.raises(MemoryLimitExceeded) as caught,
    ):
        asyncio.run(guard.aadmit()) if is_async else guard.admit()

    assert steps[-3:] == ["flush", "callback", "flush"]
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.used_bytes > error.limit_bytes == guard.limit_bytes
    assert "memory_limit" in str(error)
    leak.clear()
    guard.admit()


def test_living_near_the_limit_does_not_collect_at_every_step(steps):
    _limits._process.reset()
    _limits.collect_and_trim()
    guard = _limits.MemoryGuard(resident_bytes(os.getpid()) * 1.08, lambda: steps.append("flush"))
    for _ in range(200):
        guard.admit()
    assert 1 <= len(steps) < 20


def test_async_callback_is_refused():
    with pytest.raises(TypeError, match="plain function"):
        on_pressure(asyncio.sleep)


def test_plain_with_on_a_loop_does_not_wait_for_a_thread_that_waits_for_the_loop(guard, caplog):
    closing, closed = threading.Event(), []

    async def aclose():
        closed.append(True)

    def close(client):
        closing.set()
        return aclose()

    async def main():
        async with pool.lease():
            pass
        elsewhere = threading.Thread(target=guard.admit)
        elsewhere.start()
        assert closing.wait(60)
        guard.admit()
        await asyncio.to_thread(elsewhere.join)

    pool, ballast = Pool(object, close=close), [too_much(guard)]
    with on_pressure(ballast.clear):
        asyncio.run(main())

    assert closed == [True]
    assert "TimeoutError" not in caplog.text


def test_store_that_is_down_does_not_stop_the_other_steps(guard):
    def flush():
        raise StoreError("It is down.")

    cache = [too_much(guard)]
    with on_pressure(cache.clear):
        _limits.MemoryGuard(guard.limit_bytes, flush).admit()

    assert cache == []
