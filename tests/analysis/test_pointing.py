"""Where the line that allocates is innocent, the report still leads to the fault."""

import re

import pytest

pytestmark = pytest.mark.slow

RAISED_AGAIN = """
    REFUSED = PermissionError()
    def look_up(rows):
        raise REFUSED  # the fault
    def step():
        try:
            look_up(bytes(9000))
        except PermissionError:
            pass
"""

SPEEDS_UP = """
    kept = []
    def step():
        kept.append(bytes(1000 if len(kept) < 250 else 9000))
"""

FILTERS = """
    import logging
    log = logging.getLogger("shop")
    def step():
        logging.getLogger("shop.orders").addFilter(logging.Filter())
"""


def test_exception_that_is_raised_again_is_traced_to_its_raise(shop):
    advice = shop.check(RAISED_AGAIN, units=60).first["advice"]

    assert f"It is raised at agent.py:{shop.line_of('the fault')}." in advice


def test_rate_that_changed_comes_with_its_average(shop):
    result = shop.check(SPEEDS_UP)

    [average] = re.findall(r"averages ([\d.]+) KiB", " ".join(result.report["notes"]))
    assert 4 < float(average) < 6 < result.first["bytes_per_unit"] / 1024


def test_logger_is_not_named_by_the_way_from_another(shop):
    assert shop.check(FILTERS, units=300).first["holder"] == "logging.getLogger(*).filters"


FAULTS = {
    "They are scheduled at": """
        import asyncio
        class Ticket:
            def __init__(self):
                self.body = bytes(9000)
            def escalate(self):
                pass
        async def step():
            ticket = Ticket()
            asyncio.get_running_loop().call_later(9000, ticket.escalate)  # the fault
    """,
    "Wrap the original each time instead. The links are made at": """
        prompt = str
        def with_rooms(rooms, default):
            return lambda: default() + rooms  # the fault
        def step():
            global prompt
            rooms = "x" * 9000 + str(id(prompt))
            prompt = with_rooms(rooms, prompt)
    """,
    "so that errors do too. The links are made at": """
        import contextvars
        current = contextvars.ContextVar("current", default=None)
        class Step:
            pass
        def step():
            notes = bytes(9000)
            this = Step()  # the fault
            this.parent, this.notes = current.get(), notes
            current.set(this)
    """,
}


@pytest.mark.parametrize("words", FAULTS)
def test_advice_ends_at_the_line_that_makes_the_entries(shop, words):
    advice = shop.check(FAULTS[words], units=300).first["advice"]

    assert advice.endswith(f"{words} agent.py:{shop.line_of('the fault')}.")
    assert "WeakValueDictionary" not in advice


@pytest.mark.parametrize(("kept", "is_view"), [("[:3]", True), (".copy()", False)])
def test_views_are_told_from_arrays(shop, kept, is_view):
    source = f"import numpy\nkept = []\ndef step():\n    kept.append(numpy.ones(9000){kept})"

    assert (".copy()" in shop.check(source, units=60).first["advice"]) == is_view


def test_table_in_memory_is_explained(shop):
    source = """
        import sqlite3
        db = sqlite3.connect(":memory:")
        db.execute("create table rows (text)")
        def step():
            db.execute("insert into rows values (zeroblob(9000))")
    """

    assert "Delete finished rows" in shop.check(source).first["advice"]


def test_weak_table_that_keeps_its_own_keys_is_one_finding(shop):
    source = """
        import weakref
        class Base:
            pass
        adapters = weakref.WeakKeyDictionary()
        def step():
            form = type("Form", (Base,), {})
            adapters[form] = [form]
    """

    [finding] = shop.check(source, "--max-growth-per-unit", 20).report["findings"]

    assert finding["holder"].startswith("agent.adapters")
