"""Verdicts that depend on what the walk reads from real objects, or on how `check` drives a run.

The decisions of the analysis itself are tested on built recordings, in tests/analysis.
"""

import sys

import pytest

CAPPED = {
    "deque": """
        import collections
        recent = collections.deque(maxlen={cap})
        def step():
            recent.append(bytes(10_000))
    """,
    "lru_cache": """
        import functools, itertools
        turns = itertools.count()
        @functools.lru_cache(maxsize={cap})
        def recent(number):
            return bytes(10_000)
        def step():
            recent(next(turns))
    """,
    "queue": """
        import queue
        recent = queue.Queue(maxsize={cap})
        def step():
            if recent.full():
                recent.get()
            recent.put(bytes(10_000))
    """,
    "cachetools": """
        import cachetools, itertools
        recent, turns = cachetools.TTLCache(maxsize={cap}, ttl=3600), itertools.count()
        def step():
            recent[next(turns)] = bytes(10_000)
    """,
}


@pytest.mark.parametrize("name", CAPPED)
def test_filling_cache_is_bounded_at_its_projected_cap(shop, name):
    result = shop.check(CAPPED[name].format(cap=5000))

    assert (result.verdict, result.status) == ("bounded", 0), result.stdout
    assert result.first["holder"].startswith("agent.recent")
    assert result.first["cap_bytes"] == pytest.approx(5000 * 10_000, rel=0.1)


def test_lru_cache_that_filled_late_and_now_evicts_is_steady(shop):
    result = shop.check(CAPPED["lru_cache"].format(cap=330))

    assert (result.verdict, result.status) == ("steady", 0), result.stdout


HEALTHY = {
    "lazy imports": """
        import importlib, itertools
        turns = itertools.count()
        LATE = {30: "decimal", 130: "email.mime.text", 210: "sqlite3", 290: "xml.dom.minidom", 370: "unittest"}
        def step():
            importlib.import_module(LATE.get(next(turns), "os"))
    """,
    "cycles that the collector keeps up with": """
        class Node:
            pass
        def step():
            node = Node()
            node.me, node.notes = node, bytes(10_000)
    """,
    "classes that the collector has yet to free": """
        import abc, weakref
        class Base(abc.ABC):
            pass
        known = weakref.WeakSet()
        def step():
            class Form(Base):
                pass
            known.add(Form)
            isinstance(Form(), Base)
    """,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_use_is_steady(shop, name):
    # An incremental collector lets as many cycles pile up as there are objects.
    piles_up = name.startswith("cycles") and (3, 14) <= sys.version_info < (3, 14, 5)

    result = shop.check(HEALTHY[name])

    assert (result.verdict, result.status) == ("bounded" if piles_up else "steady", 0), (
        result.stdout
    )


LEAK = """
    history = []
    def step():
        history.append(bytes(1000))
"""


def test_too_short_a_run_is_inconclusive(shop):
    result = shop.check(LEAK, units=5)

    assert (result.verdict, result.status, result.report["units"]) == ("inconclusive", 3, 5)
    assert result.report["findings"] == []


def test_zero_tolerance_catches_a_float_per_call(shop):
    source = "import time\ntimes = []\ndef step(): times.append(time.time())"

    assert shop.check(source).verdict == "steady"
    assert shop.check(source, "--max-growth-per-unit", "0").first["holder"] == "agent.times"


def test_without_units_it_stops_once_sure(shop):
    late_load = """
        import itertools
        turns, model = itertools.count(), []
        def step():
            if next(turns) == 300:
                model.extend(bytes(10_000) for _ in range(500))
    """

    leaking, healthy = shop.check(LEAK, units=None), shop.check(late_load, units=None)

    assert (leaking.verdict, healthy.verdict) == ("leak", "steady")
    assert healthy.report["units"] <= 2400 < leaking.report["units"] <= 19_200


def test_without_units_cheap_calls_outlast_an_undeclared_limit(shop):
    source = """
        import itertools
        cache, turns = {}, itertools.count()
        def step():
            cache[next(turns)] = bytes(1000)
            if len(cache) > 5000:
                del cache[next(iter(cache))]
    """

    assert shop.check(source, units=None).verdict == "steady"


def test_standard_librarys_pattern_cache_is_bounded(shop):
    source = (
        "import itertools, re\nturns = itertools.count()\ndef step(): re.compile(f'a{next(turns)}')"
    )

    assert shop.check(source, units=200).verdict == "bounded"


def test_capped_and_weak_holders_do_not_hide_the_real_one(shop):
    result = shop.check("""
        import collections, weakref
        class Reply:
            pass
        class Deep:
            pass
        recent, alive, archive = collections.deque(maxlen=5000), weakref.WeakSet(), Deep()
        archive.shelf = Deep()
        archive.shelf.replies = []
        def step():
            reply = Reply()
            reply.text = bytes(10_000)
            recent.append(reply), alive.add(reply), archive.shelf.replies.append(reply)
    """)

    [finding] = result.report["findings"]
    assert (finding["verdict"], finding["holder"]) == ("leak", "agent.archive.shelf.replies")


def test_name_comes_from_the_defining_module(shop):
    shop.write("registry.py", "hooks = []")
    shop.write("middle.py", "from registry import hooks as alias")

    result = shop.check(
        "import middle\nfrom middle import alias\ndef step(): alias.append(bytes(999))"
    )

    assert result.first["holder"] == "registry.hooks"
