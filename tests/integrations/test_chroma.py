"""The recipe in the manual, with the real Chroma."""

import threading
import time

import psutil
import pytest

from support.recipes import run_recipes

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes("integrations.md", "Chroma")
    yield names
    names["stop"].set()
    names["clients"].close()
    names["store"].close()


def documents(recipe, path):
    with recipe["clients"].lease(path) as client:
        return client.get_collection("memory").get()["documents"]


def test_descriptors_stop_growing_and_an_evicted_tenant_keeps_its_entries(recipe):
    counts = []
    for tenant in range(14):
        recipe["remember"](f"tenant-{tenant}", f"entry {tenant}", [tenant, 1.0])
        counts.append(psutil.Process().num_fds())

    assert counts[-1] - counts[8] < (counts[5] - counts[0]) / 2
    assert "tenant-0" not in recipe["clients"]
    assert documents(recipe, "tenant-0") == ["entry 0"]


def test_timer_evicts_by_count_and_by_age(recipe):
    for number in range(12):
        recipe["remember"]("b", str(number), [number, 1.0])

    for limits, left in [((3600, 3), ["9", "10", "11"]), ((0, 99), [])]:
        stop, deadline = threading.Event(), time.monotonic() + 120
        named = dict(zip(("max_age_seconds", "max_entries"), limits, strict=True))
        timer = threading.Thread(
            target=recipe["forget_every"], args=(0.01, stop, ["b"]), kwargs=named
        )
        timer.start()
        while len(documents(recipe, "b")) > len(left) and time.monotonic() < deadline:
            time.sleep(0.02)
        stop.set()
        timer.join()
        assert documents(recipe, "b") == left


def test_rebuild_keeps_the_entries_in_order_and_searchable(recipe):
    for number in range(5):
        recipe["remember"]("b", str(number), [number, 1.0])
    recipe["forget"]("b", 3600, 3)

    recipe["rebuild"]("b")

    assert "b" not in recipe["clients"]
    assert documents(recipe, "b") == ["2", "3", "4"]
    with recipe["clients"].lease("b") as client:
        assert client.get_collection("memory").query([[0.0, 1.0]], n_results=1)["documents"] == [
            ["2"]
        ]
