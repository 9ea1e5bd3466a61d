"""On PostgreSQL, a client whose clock is wrong deletes nothing early and keeps nothing late."""

import time
from contextlib import contextmanager
from unittest import mock

import pytest

import stanch

DAY = 86400
both_ways = pytest.mark.parametrize("skew", [8 * DAY, -8 * DAY], ids=["fast", "slow"])


@pytest.fixture
def store_url(postgres):
    return postgres.new_url()


@contextmanager
def skewed(url, seconds):
    real = time.time
    with (
        mock.patch("time.time", side_effect=lambda: real() + seconds),
        stanch.open_store(url) as store,
    ):
        yield store


def fill(store, name):
    store.history(name, ttl="7d").extend(["one", "two"])
    with stanch.SessionMap(store=store, ttl="7d") as sessions:
        sessions[name] = "data"
    with store.execution(name):
        pass


def left_of(store, name):
    is_saved = name in stanch.SessionMap(store=store)
    return len(store.history(name)), is_saved, len(list(store.executions(name)))


@both_ways
def test_data_lasts_for_its_ttl_by_the_servers_clock(store, store_url, pass_time, skew):
    fill(store, "right")
    with skewed(store_url, skew) as wrong:
        fill(wrong, "wrong")
        pass_time(6 * DAY)
        wrong.prune(max_age="7d")
        assert left_of(wrong, "right") == (2, True, 1)
        assert wrong.history("right").pop() == "two"
    store.prune(max_age="7d")
    assert left_of(store, "wrong") == (2, True, 1)

    pass_time(2 * DAY)

    with skewed(store_url, skew) as wrong:
        assert left_of(wrong, "right") == left_of(wrong, "wrong") == (0, False, 1)
        assert wrong.prune(max_age="7d").executions == 2


@both_ways
def test_a_run_elsewhere_is_judged_and_timed_by_the_servers_clock(
    store, store_url, pass_time, skew
):
    with skewed(store_url, skew) as wrong, wrong.execution("run") as run:
        run.tool_call("tool", 1)
        pass_time(1000)
        run.flush()
        store._database.write(lambda tx: tx.execute("UPDATE stanch_executions SET owner = ''"))

        wrong.prune(max_age="1h", running=True)
        past = wrong.load_execution(run.id)
        assert (past.status, len(list(past.tool_calls()))) == ("running", 1)

        pass_time(90)
        past = wrong.load_execution(run.id)
        assert (past.status, past.seconds) == ("interrupted", pytest.approx(1000, abs=500))
    assert past.started_at.timestamp() == pytest.approx(time.time(), abs=500)
