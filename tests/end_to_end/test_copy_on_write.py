"""Real forked workers that read what their parent loaded."""

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
    import os, time, stanch
    ROWS, UNITS = 40_000, 500
    unused = b"x" * 30_000_000
    class Index:
        def __init__(self):
            self.rows = {make}  # site
    index = Index()
    if os.fork():
        os.wait()
    else:
        {prepare}
        for unit in range(UNITS):
            with stanch.unit():
                for row in range(unit * ROWS // UNITS, (unit + 1) * ROWS // UNITS):
                    {use}
                time.sleep(0.02)
"""
STRINGS = "[str(row).ljust(1000) for row in range(ROWS)]"
PACKED = "bytearray(b'x' * 1000 * ROWS)"


def run(shop, make, use, prepare="pass"):
    source = PROGRAM.format(make=make, use=use, prepare=prepare)
    return shop.run(source, flags=["--cpu-budget", "20%"])


def test_reading_objects_copies_them(shop):
    result = run(shop, STRINGS, "len(index.rows[row])")

    [finding] = result.report["findings"]
    assert (result.verdict, finding["kind"]) == ("bounded", "copy")
    assert finding["holder"] == "copy-on-write of agent.index.rows"
    assert finding["site"]["line"] == shop.line_of("# site")
    assert finding["bytes_per_unit"] == pytest.approx(80 * 1060, rel=0.1)
    assert finding["cap_bytes"] == pytest.approx(40_000 * 1060, rel=0.25)
    assert "reference count" in finding["advice"]


def test_reading_one_buffer_is_steady(shop):
    assert run(shop, PACKED, "len(index.rows[row * 1000 : row * 1000 + 1000])").verdict == "steady"


def test_writing_one_buffer_copies_it(shop):
    finding = run(shop, PACKED, "index.rows[row * 1000] = 0").first

    assert finding["holder"] == "copy-on-write of agent.index.rows"
    assert "no reference counts" in finding["advice"]


def test_a_worker_whose_pages_cannot_be_listed_gets_the_totals(shop):
    # The flag is MAP_NORESERVE. The probe does not list the pages of so much address space.
    reserve = "import mmap; reserved = mmap.mmap(-1, 20 << 30, mmap.MAP_PRIVATE | 0x4000)"

    finding = run(shop, STRINGS, "len(index.rows[row])", reserve).first

    assert "cannot say which data" in finding["holds"]
    assert finding["bytes_per_unit"] == pytest.approx(80 * 1060, rel=0.1)
