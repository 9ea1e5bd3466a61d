"""Stanch itself does not grow: not in the program, not in its launcher, and not on disk."""

import sys

import pytest

from stanch._model.checkpoint import read_vitals

pytestmark = pytest.mark.slow

# New code objects and random call depths put the most strain on the sampler's tables.
CHURN = """
import itertools, json, random
rng, turns = random.Random(1), itertools.count()
def descend(depth):
    return descend(depth - 1) if depth else json.loads(json.dumps([str(i) for i in range(50)]))
def step():
    scope = {"descend": descend}
    exec("def made(depth): return descend(depth)", scope)
    scope.pop("made")(rng.randrange(200))
"""


def vitals_of(folder):
    return [read_vitals(path.read_bytes()) for path in sorted(folder.glob("*.checkpoint"))]


@pytest.mark.parametrize("units", [20_000, pytest.param(500_000, marks=pytest.mark.soak)])
def test_probe_does_not_grow_the_program(shop, units):
    result = shop.check(CHURN, "--out", "recording", "--max-growth-per-unit", "0", units=units)

    vitals = vitals_of(shop.folder / "recording")
    middle, last = vitals[len(vitals) // 2], vitals[-1]
    assert result.verdict == "steady"
    assert last.probe_bytes - middle.probe_bytes < 128 << 10
    assert last.resident_bytes - middle.resident_bytes < 512 << 10


def test_sample_table_is_bounded_and_stays_unbiased(shop):
    result = shop.check(
        """
        import ctypes
        def step():
            for _ in range(2000):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(1000)))
        """,
        "--out",
        "recording",
        units=200,
    )

    assert max(each.probe_bytes for each in vitals_of(shop.folder / "recording")) < 12 << 20
    assert result.first["bytes_per_unit"] == pytest.approx(2000 * 1033, rel=0.1)


@pytest.mark.soak
def test_long_run_keeps_program_launcher_and_recording_flat(shop):
    source = f"""{CHURN}
import os, stanch, time
def resident(pid):
    return int(open(f"/proc/{{pid}}/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
sizes = []
for _ in range(2):
    end = time.monotonic() + 40
    while time.monotonic() < end:
        with stanch.unit():
            step()
    sizes.append((resident(os.getpid()), resident(os.getppid())))
print(*(after - before for before, after in zip(*sizes)))
"""
    # With the usual limit on checkpoints, the recording would take several minutes to fill.
    lower_the_limit = "import runpy, stanch._runner.watch.schedule as s; s.KEPT_CHECKPOINTS = 20"
    shop.command = (sys.executable, "-c", f"{lower_the_limit}; runpy.run_module('stanch')")

    result = shop.run(source, flags=["--out", "recording"])

    assert result.verdict == "steady"
    assert max(map(int, result.stdout.split())) < 512 << 10
    vitals = vitals_of(shop.folder / "recording")
    assert vitals[-1].number > 21 >= len(vitals)
