"""The record of peaks: its top line and size beside memray's, and its cost in instructions.

The cost is counted by callgrind, with the program under stanch's own watcher. Callgrind slows the
program about fiftyfold but not the launcher, which therefore asks for more records for each unit of
work than it otherwise would. So the shares are upper bounds.
"""

import json
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import memray
from callgrind import annotate, profile, watched
from figures import Figure, print_table, progress

from stanch._runner.peaks.flight_recorder import FlightRecorder

STANCH = [sys.executable, "-m", "stanch"]
ENTRY_POINTS = re.compile(
    r"^ *([\d,]+) .*:(recorder_(note_\w+|look)|enter_unit|leave_unit|strand_of|live_bytes_change) ",
    re.MULTILINE,
)

PEAKS = {
    "JSON text parsed": """
        import json
        text = json.dumps([{"id": n, "tags": ["a", "b"], "body": "x" * 80} for n in range(1000)])
        def work():
            return [json.loads(text) for _ in range(600)]
    """,
    "Shell output captured": """
        import subprocess
        def work():
            return subprocess.run("yes | head -c 100000000", shell=True, capture_output=True, text=True)
    """,
    "NumPy distances": """
        import numpy
        points = numpy.random.rand(3000, 3)
        def work():
            differences = points[:, None] - points[None]
            return differences.sum(axis=2)
    """,
    "SQLite in memory": """
        import sqlite3
        def work():
            database = sqlite3.connect(":memory:")
            database.execute("create table notes (text)")
            database.executemany("insert into notes values (?)", [["x" * 2000]] * 100_000)
            database.close()
    """,
    "Decompression in threads": """
        import zlib
        from concurrent.futures import ThreadPoolExecutor
        packed = zlib.compress(b"x" * 20_000_000)
        def unpack(_):
            return zlib.decompress(packed, bufsize=20_000_000)
        def work():
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(unpack, range(12)))
    """,
}
DRIVER = "import time\ntime.sleep(2.5)\nwork()\ntime.sleep(0.5)\n"


def top_line_by_stanch(folder):
    command = [*STANCH, "run", "--json", "report.json", "job.py"]
    subprocess.run(command, cwd=folder, check=True, stderr=subprocess.DEVNULL)
    peak = json.loads((folder / "report.json").read_text())["peak"]
    size = sum(each["size_bytes"] for each in peak["parts"] if each["site"] == peak["site"])
    return peak["site"]["line"], size


def top_line_by_memray(folder):
    command = [sys.executable, "-m", "memray", "run", "-qfo", "job.bin", "job.py"]
    subprocess.run(command, cwd=folder, check=True)
    sizes = Counter()
    for record in memray.FileReader(folder / "job.bin").get_high_watermark_allocation_records():
        own = [line for _, file, line in record.stack_trace() if file.endswith("job.py")]
        sizes[own[0] if own else None] += record.size
    del sizes[None]
    return sizes.most_common(1)[0]


def accuracy(name, folder):
    progress(name)
    (folder / "job.py").write_text(textwrap.dedent(PEAKS[name]) + DRIVER)
    (line, size), (their_line, theirs) = top_line_by_stanch(folder), top_line_by_memray(folder)
    assert line == their_line, (name, line, their_line)
    return Figure(
        f"{name}: the top line, the same in both",
        f"{size / 2**20:.0f} MiB",
        f"memray {theirs / 2**20:.0f} MiB",
        max(size / theirs, theirs / size),
        at_most=1.1,
    )


def instructions(workload, title, target, folder):
    progress(f"{title} under callgrind")
    total, listing = annotate(profile(workload, folder, 30), "--inclusive=yes")
    costs = {found[2]: int(found[1].replace(",", "")) for found in ENTRY_POINTS.finditer(listing)}
    assert "recorder_note_rise" in costs, "the C core has no symbols"
    ours = sum(costs.values())
    return Figure(
        f"{title}: instructions",
        f"{ours / 1e6:,.1f} million for the record",
        f"the rest {(total - ours) / 1e6:,.0f} million",
        total / (total - ours),
        at_most=target,
    )


def launcher_share(workload, title):
    """Time the launcher's half of the recorder, with the program at its usual speed."""
    progress(f"{title} with the launcher's polls timed")
    spent, poll = [0.0], FlightRecorder.poll

    def timed_poll(*arguments):
        began = time.thread_time()
        poll(*arguments)
        spent[0] += time.thread_time() - began

    with watched(workload) as work_for:
        work_for(22)  # The launcher polls more often in the first 20 s.
        with mock.patch.object(FlightRecorder, "poll", timed_poll):
            work_for(20)
    return Figure(f"{title}: the launcher's polls", f"{spent[0] / 20:.2%} of a core")


def main():
    loops = [("langgraph_loop", "LangGraph loop", 1.005), ("large_buffers", "Large buffers", 1.02)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = [accuracy(each, folder) for each in PEAKS]
        figures += [instructions(*each, folder) for each in loops]
    print_table([*figures, *(launcher_share(workload, title) for workload, title, _ in loops)])


if __name__ == "__main__":
    main()
