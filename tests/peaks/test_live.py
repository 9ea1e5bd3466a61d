"""Peaks of real programs that no cgroup kills."""

import signal
import subprocess
import sys

import psutil
import pytest

from stanch._model.peak_record import read_record
from stanch._model.stored_peak import read_peaks
from support.limits import limited_to

pytestmark = pytest.mark.slow

MIB = 1 << 20


def test_a_peak_between_two_polls_has_its_size_and_line(shop):
    source = """
        import time
        time.sleep(0.3)
        len(b"x" * (100 << 20))  # site
        time.sleep(0.3)
    """

    peak = shop.run(source).report["peak"]

    assert peak["resident_bytes"] - peak["baseline_bytes"] == pytest.approx(100 * MIB, rel=0.1)
    assert (peak["site"]["line"], peak["outcome"]) == (shop.line_of("# site"), "survived")
    assert "came back" in peak["aftermath"]


def test_memory_that_is_never_touched_makes_no_peak(shop):
    source = """
        import mmap, time
        time.sleep(0.2); len(bytes(2 << 30))
        time.sleep(0.2); reserved = mmap.mmap(-1, 2 << 30, flags=mmap.MAP_PRIVATE)
        time.sleep(0.2)
    """

    assert shop.run(source).report["peak"] is None


def test_memory_that_was_freed_and_did_not_come_back_says_why(shop):
    source = """
        import time
        time.sleep(0.3)
        rows = [bytes([1]) * 300 for _ in range(400_000)]
        pins = rows[::500]
        del rows
        time.sleep(2.5)
    """

    assert (
        "was freed, but Python's allocator keeps it" in shop.run(source).report["peak"]["aftermath"]
    )


def test_a_memory_error_under_ulimit_is_explained(shop):
    source = """
        import resource, time
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
        def load(rows):
            while True: rows.append({"n": str(len(rows))})  # site
        time.sleep(0.3); load([])
    """

    result = shop.run(source)

    peak = result.report["peak"]
    assert (result.status, peak["outcome"], peak["was_fatal"]) == (1, "refused", True)
    assert (peak["kind"], peak["site"]["line"]) == ("pile_up", shop.line_of("# site"))


def test_handlers_are_found_in_threads_and_in_waiting_tasks_and_no_value_is_kept(shop):
    source = """
        import asyncio, threading, time, stanch
        def in_thread(prompt):
            with stanch.unit(): time.sleep(2)
        async def waiting(prompt):
            async with stanch.unit(): await asyncio.sleep(2)
        @stanch.unit()
        async def large(prompt): return len(prompt * (8 << 20))
        async def main(prompt):
            threading.Thread(target=in_thread, args=[prompt], daemon=True).start()
            tasks = [asyncio.create_task(waiting(prompt), name=prompt) for _ in range(3)]
            await asyncio.sleep(0.5); await large(prompt); await asyncio.sleep(0.3)
        asyncio.run(main("SEC" + "RET-PROMPT".strip()))
    """

    peak = shop.run(source, flags=["--out", "kept"]).report["peak"]

    units = {each["handler"]["function"]: each["count"] for each in peak["units"]}
    assert (units, peak["in_flight"]) == ({"waiting": 3, "in_thread": 1, "large": 1}, 5)
    assert peak["units"][0]["oldest_seconds"] >= 0.5
    assert not [path for path in (shop.folder / "kept").iterdir() if b"SECRET" in path.read_bytes()]


def test_units_that_outnumber_the_table_or_cross_a_fork_are_counted_right(shop):
    source = """
        import asyncio, os, time, stanch
        async def wait(seconds):
            async with stanch.unit(): await asyncio.sleep(seconds)
        async def main():
            await asyncio.gather(*(wait(0.01) for _ in range(3000)))
        asyncio.run(main())
        with stanch.unit():
            child = os.fork()
        if child:
            os.waitpid(child, 0)
        else:
            with stanch.unit():
                time.sleep(0.4); len(b"x" * (100 << 20)); time.sleep(0.3)
            os._exit(0)
    """

    assert shop.run(source).report["peak"]["in_flight"] == 1


def test_the_record_is_on_disk_before_the_block_is_touched_with_no_help_from_the_launcher(shop):
    source = """
        import pathlib, sys, time
        time.sleep(0.3); pathlib.Path("ready").touch(); sys.stdin.readline()
        block = bytes(1 << 30)  # site
        pathlib.Path("allocated").touch(); time.sleep(60)
    """
    shop.write("agent.py", source)
    with limited_to(400 * MIB) as prefix:
        launcher = shop.start("run", "--out", "kept", "agent.py", prefix=prefix)
        shop.wait_for("ready")
        launcher.send_signal(signal.SIGSTOP)
        print(file=launcher.stdin, flush=True)
        shop.wait_for("allocated")
        [text] = read_peaks(shop.folder / "kept").rises
        resident = psutil.Process(read_record(text).head.pid).memory_info().rss
        launcher.kill()
        shop.finish(launcher)

    largest = read_record(text).parts[0]
    assert (largest.stack[0].line, largest.size_bytes >> 30) == (shop.line_of("# site"), 1)
    assert resident < 100 * MIB


def test_the_probe_that_a_program_starts_itself_records_peaks_too(shop):
    source = """
        import stanch, time
        stanch.start("kept"); time.sleep(1.5)
        len(b"x" * (100 << 20))  # site
        time.sleep(0.3)
    """
    shop.write("agent.py", source)

    subprocess.run([sys.executable, "agent.py"], cwd=shop.folder, check=True)

    peak = shop.stanch("report", "kept", "-o", "report.json").report["peak"]
    assert peak["site"]["line"] == shop.line_of("# site")
