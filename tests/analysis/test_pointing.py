"""Where the line that allocates is innocent, the report still leads to the fault."""

import re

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
