"""`stanch report AFTER --against BEFORE --require-fixed` passes only on evidence."""

import pytest

from support.recordings import per_unit, recording

BUSY = per_unit(5_000_000)


def leaking(**run):
    return recording(**run or {"units": 400}).holder("agent.history")


def late_leak():
    entries = lambda unit: max(unit - 150, 0)  # noqa: E731
    return recording(units=400).holder("agent.history", entries=entries)


def in_batches(units, size=100):
    return recording(units=units).holder("agent.history", entries=lambda unit: unit // size * size)


def service(allocated):
    return recording(seconds=60).vitals(allocated_bytes=allocated)


CASES = {
    "gone": (leaking(), recording(units=400), 0, "Fixed: the earlier leak is gone"),
    "gone, in a shorter run": (leaking(), recording(units=200), 0, "Fixed"),
    "now has a limit": (
        leaking(),
        recording(units=400).holder("agent.history", cap=1000),
        0,
        "Fixed",
    ),
    "only smaller": (
        leaking(),
        recording(units=400).holder("agent.history", each=1000),
        1,
        "agent.history still leaks",
    ),
    "moved to another name": (
        leaking(),
        recording(units=400).holder("agent.archive"),
        1,
        "agent.archive leaks, and was not reported before",
    ),
    "another program": (leaking(), recording(units=400, program="other.py:step"), 3, "other.py"),
    "the same program in another folder": (
        leaking(units=400, program="v1/agent.py:step"),
        recording(units=400, program="v2/agent.py:step"),
        0,
        "Fixed",
    ),
    "too few calls": (leaking(), recording(units=10), 3, "has no verdict"),
    "ended before the leak began": (late_leak(), recording(units=120), 3, "ended before"),
    "between two steps of the leak": (in_batches(1000), in_batches(150), 3, "ended before"),
    "one step of a leak whose steps did not show": (
        in_batches(9600),
        in_batches(150),
        3,
        "still grew",
    ),
    "tolerance": (leaking(), recording(units=400, tolerance_bytes=50_000), 3, "tolerance"),
    "cut short": (leaking(), recording(units=400, failure="step raised."), 3, "cut short"),
    "nothing leaked before": (recording(units=400), recording(units=400), 3, "has no leak"),
    "no requests came": (leaking(units=400, seconds=60), service(BUSY), 3, "too few units"),
    "as busy, without units": (service(BUSY).holder("agent.history"), service(BUSY), 0, "Fixed"),
    "idle, without units": (service(BUSY).holder("agent.history"), service(0), 3, "idle"),
    "no measure of the work": (
        service(BUSY).holder("agent.history"),
        service(0).vitals(sample_interval=0),
        3,
        "counted no units",
    ),
}


def require_fixed(shop, before, after):
    before.write(shop.folder / "before")
    after.write(shop.folder / "after")
    result = shop.stanch("report", "after", "--against", "before", "--require-fixed")
    return result.status, " ".join(result.stdout.split())


@pytest.mark.parametrize("name", CASES)
def test_status_and_its_reason(shop, name):
    before, after, status, words = CASES[name]

    found, text = require_fixed(shop, before, after)

    assert (found, words in text) == (status, True), text
    assert status != 3 or " fixed agent" not in text


def test_accepted_leak_may_stay_beside_one_that_was_fixed(shop):
    entry = 'holder = "agent.history"\nreason = "Known"\nbudget = "20KiB"'
    shop.write("pyproject.toml", f"[[tool.stanch.accept]]\n{entry}")

    assert require_fixed(shop, leaking().holder("agent.spans"), leaking())[0] == 0
    assert require_fixed(shop, leaking(), leaking())[0] == 3


def test_it_needs_an_earlier_recording(shop):
    leaking().write(shop.folder / "after")

    shop.stanch("report", "after", "--require-fixed").assert_one_clear_message(2, "--against")
