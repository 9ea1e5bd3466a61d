"""Growth that is not a leak, leaks that share a cause, and runs that cannot tell."""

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


@pytest.mark.parametrize("cap", [50, 200, 330, 385])
@pytest.mark.parametrize("name", ["deque", "lru_cache"])
def test_cache_that_filled_during_the_run_passes(shop, name, cap):
    result = shop.check(CAPPED[name].format(cap=cap))

    assert result.status == 0, result.stdout
    assert result.verdict == "steady" or cap > 330


def test_cap_that_would_not_fit_in_memory_is_a_leak(shop):
    result = shop.check(CAPPED["deque"].format(cap=10**10))

    assert result.verdict == "leak"
    assert "does not fit" in result.first["advice"]


HEALTHY = {
    "lazy imports": """
        import importlib, itertools
        turns = itertools.count()
        LATE = {30: "decimal", 130: "email.mime.text", 210: "sqlite3", 290: "xml.dom.minidom", 370: "unittest"}
        def step():
            importlib.import_module(LATE.get(next(turns), "os"))
    """,
    "late load": """
        import itertools
        turns, model = itertools.count(), []
        def step():
            if next(turns) == 300:
                model.extend(bytes(10_000) for _ in range(500))
    """,
    **{
        f"sawtooth of {period}": f"""
            batch = []
            def step():
                batch.append(bytes(10_000))
                if len(batch) == {period}:
                    batch.clear()
        """
        for period in (17, 50, 101, 210)
    },
    "hand-written cache that has filled": """
        import itertools
        cache, turns = {}, itertools.count()
        def step():
            cache[next(turns)] = bytes(10_000)
            if len(cache) > 250:
                del cache[next(iter(cache))]
    """,
    "backlog that wanders": """
        import random
        rng, backlog = random.Random(3), [bytes(10_000) for _ in range(200)]
        def step():
            backlog.append(bytes(10_000)) if rng.random() < 0.5 else backlog.pop()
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


def test_steady_report_says_where_the_heap_gained(shop):
    result = shop.check(HEALTHY["hand-written cache that has filled"])

    [note] = result.report["notes"]
    assert note.startswith("Grew for a while, but not steadily to the end: agent.cache (1.")


def test_memo_over_a_fixed_vocabulary_passes(shop):
    result = shop.check("""
        import random
        rng, memo = random.Random(1), {}
        def step():
            memo.setdefault(rng.randrange(120), bytes(10_000))
    """)

    assert result.status == 0, result.stdout


LEAK = """
    history = []
    def step():
        history.append(bytes(1000))
"""


@pytest.mark.parametrize("units", [1, 5, 19])
@pytest.mark.parametrize("source", [LEAK, "def step(): pass"], ids=["leaking", "healthy"])
def test_too_short_a_run_is_inconclusive(shop, source, units):
    result = shop.check(source, units=units)

    assert (result.verdict, result.status, result.report["units"]) == ("inconclusive", 3, units)
    assert result.report["findings"] == []


def test_growth_that_struck_twice_is_inconclusive_and_named(shop):
    result = shop.check(
        """
        import itertools
        failures, turns = [], itertools.count(1)
        def step():
            if next(turns) % 50 == 0:
                failures.append(bytes(100_000))
        """,
        units=120,
    )

    assert result.verdict == "inconclusive"
    assert result.first["holder"] == "agent.failures"


def test_leak_that_starts_after_a_long_warm_up_has_its_own_rate(shop):
    result = shop.check("""
        import itertools
        history, turns = [], itertools.count()
        def step():
            history.append(bytes(50_000 if next(turns) < 190 else 5_000))
    """)

    assert result.verdict == "leak"
    assert result.first["bytes_per_unit"] == pytest.approx(5_000, rel=0.1)


@pytest.mark.parametrize(("tolerance", "verdict"), [("2 KiB", "steady"), ("0.9k", "leak")])
def test_tolerance_decides(shop, tolerance, verdict):
    result = shop.check(LEAK, "--max-growth-per-unit", tolerance)

    assert result.verdict == verdict
    assert "agent.history" in result.stdout


def test_zero_tolerance_catches_a_float_per_call(shop):
    source = "import time\ntimes = []\ndef step(): times.append(time.time())"

    assert shop.check(source).verdict == "steady"
    assert shop.check(source, "--max-growth-per-unit", "0").first["holder"] == "agent.times"


def test_without_units_it_stops_once_sure(shop):
    leaking, healthy = shop.check(LEAK, units=None), shop.check(HEALTHY["late load"], units=None)

    assert (leaking.verdict, healthy.verdict) == ("leak", "steady")
    assert healthy.report["units"] <= 2400 < leaking.report["units"] <= 19_200


def test_without_units_cheap_calls_outlast_an_undeclared_limit(shop):
    source = (
        HEALTHY["hand-written cache that has filled"]
        .replace("250", "5000")
        .replace("10_000", "1000")
    )

    assert shop.check(source, units=None).verdict == "steady"


def test_standard_librarys_pattern_cache_is_bounded(shop):
    source = (
        "import itertools, re\nturns = itertools.count()\ndef step(): re.compile(f'a{next(turns)}')"
    )

    assert shop.check(source, units=200).verdict == "bounded"


def test_separate_leaks_are_separate_findings_worst_first(shop):
    result = shop.check("""
        import itertools
        class Bot:
            def __init__(self):
                self.small, self.large = {}, {}
        bot, turns = Bot(), itertools.count(1000)
        def step():
            key = next(turns)
            bot.small[key] = bytes(2_000)
            bot.large[key] = bytes(30_000)
    """)

    assert [each["holder"] for each in result.report["findings"]] == [
        "agent.bot.large",
        "agent.bot.small",
    ]


def test_joint_holders_are_one_finding_counted_once(shop):
    result = shop.check("""
        import itertools
        by_id, in_order, turns = {}, [], itertools.count()
        def step():
            message = bytes(10_000)
            by_id[next(turns)] = message
            in_order.append(message)
    """)

    [finding] = result.report["findings"]
    assert {finding["holder"], *finding["also_held_by"]} == {"agent.by_id", "agent.in_order"}
    assert finding["bytes_per_unit"] == pytest.approx(10_000, rel=0.1)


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


def test_fingerprint_survives_unrelated_edits_and_tells_holders_apart(shop):
    first = shop.check(LEAK).first["fingerprint"]

    assert (
        shop.check("\n    import json\n    other = 1" + LEAK, units=200).first["fingerprint"]
        == first
    )
    assert shop.check(LEAK.replace("history", "log")).first["fingerprint"] != first


def test_heap_that_grows_with_no_one_holder_is_not_called_steady(shop):
    result = shop.check("""
        import itertools, sys, types
        turns = itertools.count()
        def step():
            if (turn := next(turns)) % 40 == 0:
                module = sys.modules[f"plugin_{turn}"] = types.ModuleType(f"plugin_{turn}")
                module.table = b"x" * 2_000_000
    """)

    assert (result.verdict, result.first["holder"]) == ("leak", "Python objects in many places")
    assert result.first["bytes_per_unit"] == pytest.approx(50_000, rel=0.2)
