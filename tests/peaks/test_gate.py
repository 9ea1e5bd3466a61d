"""`--max-peak` and `max_peak=` fail on the memory that one call needs."""

import re
import subprocess
import sys

import pytest

from stanch.testing import assert_no_leak

MIB = 1 << 20

RARELY_LARGE = """
    import itertools
    calls = itertools.count(1)
    def step():
        rows = [bytes(1000) for _ in range(20_000 if next(calls) == 17 else 100)]  # site
"""


def test_one_call_over_the_allowance_fails_with_its_line(shop):
    result = shop.check(RARELY_LARGE, "--max-peak", "10MiB", units=30)

    peak = result.report["peak"]
    assert (result.status, result.verdict, result.report["gate"]["result"]) == (1, "steady", "fail")
    assert result.stdout.startswith("Peak too high: call 17 of agent.py:step needed ")
    assert peak["site"]["line"] == shop.line_of("# site")
    assert peak["needed_bytes"] == pytest.approx(20_000 * 1041, rel=0.1)


@pytest.mark.slow
def test_a_call_within_the_allowance_passes_and_the_recording_agrees(shop):
    result = shop.check(RARELY_LARGE, "--max-peak", "30MiB", "--out", "kept", units=30)

    assert (result.status, result.report["peak"]["allowed_bytes"]) == (0, 30 * MIB)
    assert (
        shop.stanch("report", "kept", "-o", "report.json").report["peak"] == result.report["peak"]
    )


@pytest.mark.slow
def test_what_earlier_calls_kept_does_not_count(shop):
    source = "kept = []\ndef step(): kept.append(b'x' * 1_000_000)"

    peak = shop.check(source, "--max-peak", "2MiB", units=30).report["peak"]

    assert peak["needed_bytes"] == pytest.approx(1_000_000, rel=0.1)


@pytest.mark.slow
def test_a_memory_error_under_check_is_explained(shop):
    result = shop.check("def step():\n    bytes(1 << 50)  # site", units=30)

    assert (result.status, result.report["peak"]["site"]["line"]) == (4, 2)
    assert result.stdout.startswith("Out of memory: ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "expected"),
    [("b'x' * size", r"test_it.py:3 in render"), ("numpy.ones(size // 8)", "stanch check")],
    ids=["with the line", "on native memory that it cannot place"],
)
def test_a_leak_test_fails(shop, value, expected):
    """It runs in a new process, since captures of a test worker's large heap are slow."""
    source = f"""import numpy, stanch.testing
def render(size=80 << 20):
    return len({value})
stanch.testing.assert_no_leak(render, units=20, max_peak="40MiB")
"""
    command = [sys.executable, shop.write("test_it.py", source)]

    failed = subprocess.run(command, cwd=shop.folder, capture_output=True, text=True, check=False)

    assert re.search(f"(?s)AssertionError: Peak too high.*{expected}", failed.stderr), failed.stderr


def test_a_bad_allowance_is_refused():
    with pytest.raises(ValueError, match="max_peak must be"):
        assert_no_leak(list, max_peak="lots")
