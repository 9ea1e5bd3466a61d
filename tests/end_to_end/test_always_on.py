"""Real programs under --always-on. A larger budget shortens the waits, and changes nothing else."""

import json
import subprocess
import sys

import pytest

from stanch._model.checkpoint import Checkpoint, Tally
from support.limits import limited_to

pytestmark = pytest.mark.slow

ALLOCATOR = """
import ctypes, time
class Allocator(ctypes.Structure):
    _fields_ = [(name, ctypes.c_void_p) for name in "context malloc calloc realloc free".split()]
def is_hooked():
    "Whether the allocator of objects is not the interpreter's own."
    ctypes.pythonapi.PyMem_GetAllocator(2, ctypes.byref(allocator := Allocator()))
    for line in open("/proc/self/maps"):
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= allocator.malloc < end:
            return "_core" in line
def wait_for(is_wanted):
    deadline = time.monotonic() + 60
    while is_hooked() != is_wanted:
        assert time.monotonic() < deadline, f"hooked is still {not is_wanted}"
        time.sleep(0.02)
"""

LEAKING = """
import stanch, time
notes = []
def serve(number):
    notes.append([f"{number} {line:>110}" for line in range(LINES)])  # site
began, number = time.monotonic(), 0
while time.monotonic() < began + SECONDS:
    with stanch.unit():
        serve(number := number + 1)
    time.sleep(0.01)
"""


def leaking(lines, seconds):
    return LEAKING.replace("LINES", str(lines)).replace("SECONDS", str(seconds))


def assert_named(shop, report):
    [leak] = report["findings"]
    assert (report["verdict"], leak["holder"]) == ("leak", "agent.notes")
    assert leak["site"]["line"] == shop.line_of("# site")


def test_hooks_leave_a_calm_program_and_return_for_a_peak_whose_line_is_named(shop):
    result = shop.run(
        ALLOCATOR
        + "wait_for(False)\n"
        + "rows = [(number, str(number)) for number in range(1_500_000)]  # site\n"
        + "wait_for(True)\ndel rows\nwait_for(False)\n",
        flags=["--always-on"],
    )

    assert result.status == 0, result.stderr
    assert result.report["peak"]["site"]["line"] == shop.line_of("# site")


def test_hooks_stay_beneath_those_of_another_tool(shop):
    result = shop.run(
        ALLOCATOR
        + "import tracemalloc\ntracemalloc.start()\ntime.sleep(1)\n"
        + "kept = [str(number) for number in range(50_000)]\n"
        + "print(tracemalloc.get_traced_memory()[0] > 2_000_000)\n"
        + "tracemalloc.stop()\nprint(len([str(number) for number in range(50_000)]))\n",
        flags=["--always-on"],
    )

    assert (result.status, result.stdout) == (0, "True\n50000\n"), result.stderr


def test_blocks_that_malloc_served_to_python_are_no_native_memory(shop):
    shop.run(
        ALLOCATOR
        + "import glob\nwait_for(False)\nindex = [b'x' * (4000 + n % 2) for n in range(3000)]\n"
        + "earlier = len(glob.glob('recording/*.checkpoint'))\n"
        + "while len(glob.glob('recording/*.checkpoint')) < earlier + 2: pass\n",
        flags=["--always-on", "--cpu-budget=50%", "--out", "recording"],
    )

    last = Checkpoint(max((shop.folder / "recording").glob("*.checkpoint")).read_bytes())
    assert last.vitals.sample_interval == 0
    native, objects = (
        sum(it for *_, it in last.tallies(kind)) for kind in (Tally.NATIVE, Tally.SITES)
    )
    assert 2 * native < objects


def test_a_small_leak_is_named_with_its_line(shop):
    result = shop.run(leaking(2, 12), flags=["--always-on", "--cpu-budget=30%"])

    assert_named(shop, result.report)
    assert "sampler ran out" not in result.stderr


def test_a_short_run_says_how_small_a_leak_it_could_have_seen(shop):
    source = "import stanch\nstanch.start('recording', always_on=True)\n" + leaking(0, 14)
    shop.write("agent.py", source.replace("notes.append", "len"))

    subprocess.run([sys.executable, "agent.py"], cwd=shop.folder, check=True)

    report = json.loads(shop.stanch("report", "recording", "--format", "json").stdout)
    assert (report["verdict"], report["unit_name"]) == ("inconclusive", "unit")
    assert 100 < report["smallest_visible_bytes"] < 10_000
    assert "resident memory grew by less than" in report["reason"]


def test_a_fast_leak_is_named_before_its_kill(shop):
    with limited_to(300 << 20) as prefix:
        result = shop.run(leaking(1500, 100), flags=["--always-on"], prefix=prefix)

    assert_named(shop, result.report)
    assert result.report["peak"]["was_fatal"]


@pytest.mark.soak
def test_a_mebibyte_a_second_is_named_long_before_its_kill(shop):
    with limited_to(512 << 20) as prefix:
        shop.write("agent.py", leaking(60, 900))
        process = shop.start("run", "--always-on", "--json=report.json", "agent.py", prefix=prefix)
        process.wait(1000)
        result = shop.finish(process)

    assert_named(shop, result.report)
    assert (result.report["peak"]["was_fatal"], result.report["peak"]["kind"]) == (True, "leak")
