"""`import stanch` is cheap and starts nothing. benchmarks/importing.py times it."""

import json
import subprocess
import sys
from pathlib import Path

import stanch

# Without `site`, so that nothing which a .pth file imports can hide one of our imports.
REPORT = """
import os, sys
sys.path.insert(0, sys.argv[1])
def state():
    return set(sys.modules), os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")
before = state()
import stanch
with stanch.unit():
    after = state()
import json
print(json.dumps([sorted(after[0] - before[0]), after[1:] == before[1:]]))
"""


def test_importing_loads_five_small_modules_and_starts_nothing():
    home = Path(stanch.__file__).parents[1]

    loaded, is_untouched = json.loads(
        subprocess.check_output([sys.executable, "-IS", "-c", REPORT, home])
    )

    ours = {"stanch", "stanch._probe", "stanch._probe.units"}
    assert ours <= set(loaded) <= ours | {"__future__", "_contextvars"}
    assert is_untouched


def test_every_export_is_found_and_no_other_name():
    assert {getattr(stanch, name).__name__ for name in stanch.__all__} == set(stanch.__all__)
    assert set(stanch.__all__) <= set(dir(stanch))
    assert not hasattr(stanch, "open_stor")
