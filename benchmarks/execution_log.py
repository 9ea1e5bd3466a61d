"""Log a loop of agents, each making 100 tool calls that return 10 KB of real text.

    python benchmarks/execution_log.py [--iterations 1000] [--longer] [--rounds 3] [--store URL]

Each contender runs in a process of its own. "floor" only encodes each iteration's calls with
MessagePack, compresses them with Zstandard and appends them to a file. "bare SQLite" commits those
same bytes as one row, with no index, checksum or queue. The text is slices of the standard
library's source. Each 1,000 iterations need 0.3 GB of disk, and 1 GB for diskcache,
and as much in /dev/shm.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from figures import Figure, print_table, progress

CALLS, RESULT_BYTES = 100, 10_000


def write_corpus(path):
    with open(path, "wb") as corpus:
        for source in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
            if "site-packages" not in source.parts and (text := source.read_bytes()).isascii():
                corpus.write(text)


def iterations_of(corpus, count):
    """The same calls every time, read from disk so that the corpus is nobody's memory."""
    places, size = random.Random(1), os.path.getsize(corpus) - RESULT_BYTES

    def calls():
        for _ in range(CALLS):
            offset = places.randrange(size)
            text = os.pread(file.fileno(), RESULT_BYTES, offset).decode()
            yield {"path": f"src/file_{offset}.py"}, text

    with open(corpus, "rb") as file:
        for number in range(count):
            yield number, calls()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def usage(disk):
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    return {"cpu": time.process_time(), "kernel": os.times().system, "peak": peak, "disk": disk}


def with_stanch(work, folder, url):
    import stanch

    with stanch.open_store(url or folder / "agent.db") as store, store.execution("loop") as run:
        outputs = run.list("outputs")
        for number, calls in work():
            with run.span("agent", input={"task": number}) as span:
                for arguments, text in calls:
                    span.tool_call("read_file", arguments=arguments, result=text)
                span.output = {"task": number, "answer": text[:1000]}
            outputs.append(span.output)
        run.flush()
        measured = usage(store._database.size_bytes() if url else size_of(folder))

        past = store.load_execution(run.id)
        expected = (call for _, calls in work() for call in calls)
        for call, (arguments, text) in zip(past.tool_calls(), expected, strict=True):
            assert (call.arguments, call.result) == (arguments, text)
        for span, output in zip(past.spans(), past.list("outputs"), strict=True):
            assert span.output == output
        read = usage(0)
        return measured | {"peak": read["peak"], "read_cpu": read["cpu"] - measured["cpu"]}


def with_diskcache(work, folder, url):
    import diskcache

    with diskcache.Cache(folder, eviction_policy="none") as cache:
        for number, calls in work():
            for index, (arguments, text) in enumerate(calls):
                cache[f"{number}/{index}"] = {
                    "name": "read_file",
                    "arguments": arguments,
                    "result": text,
                }
            cache[f"{number}"] = {"task": number, "answer": text[:1000]}
        return usage(size_of(folder))


def encode_and_compress(work, write):
    import msgspec
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    for _, calls in work():
        batch = [{"name": "read_file", "arguments": given, "result": text} for given, text in calls]
        write(compressor.compress(msgspec.msgpack.encode(batch)))


def with_floor(work, folder, url):
    with open(folder / "log", "wb") as log:
        encode_and_compress(work, log.write)
    return usage(size_of(folder))


def with_bare_sqlite(work, folder, url):
    import sqlite3

    database = sqlite3.connect(folder / "log.db", isolation_level=None)
    database.executescript("""
        PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE log (frame)
    """)
    encode_and_compress(work, lambda frame: database.execute("INSERT INTO log VALUES (?)", [frame]))
    return usage(size_of(folder))


CONTENDERS = {
    "stanch": with_stanch,
    "floor": with_floor,
    "bare SQLite": with_bare_sqlite,
    "diskcache": with_diskcache,
}


def measure(name, iterations, corpus, url, parent=None):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        job = json.dumps([name, iterations, corpus, folder, url])
        result = json.loads(subprocess.check_output([sys.executable, __file__, "--job", job]))
    progress(f"{name}, {iterations:,} iterations: {result['cpu']:.1f} s of CPU")
    return result


def median_of(results):
    return {name: statistics.median(each[name] for each in results) for name in results[0]}


def mib(size):
    return f"{size / 2**20:.0f} MiB"


def figures_of(options, corpus):
    def once(name, iterations=options.iterations):
        return measure(name, iterations, corpus, options.store)

    def growth(iterations, peak, peak_at_a_tenth):
        what, beside = (
            f"Peak RSS at {iterations:,} iterations",
            f"at a tenth {mib(peak_at_a_tenth)}",
        )
        return Figure(what, mib(peak), beside, peak / peak_at_a_tenth, 1.1)

    def cpu_beside(name, label, at_most=None):
        theirs = results[name]["cpu"]
        cpu = ours["cpu"]
        return Figure("CPU", f"{cpu:.1f} s", f"{label} {theirs:.1f} s", cpu / theirs, at_most)

    # They take turns, so that a change in the machine's speed hits them alike.
    rounds = [{name: once(name) for name in CONTENDERS} for _ in range(options.rounds)]
    results = {name: median_of([each[name] for each in rounds]) for name in CONTENDERS}
    ours, peer = results["stanch"], results["diskcache"]
    raw = options.iterations * CALLS * RESULT_BYTES

    yield cpu_beside("diskcache", "diskcache", at_most=0.5)
    yield Figure(
        "Of that, in the kernel", f"{ours['kernel']:.1f} s", f"diskcache {peer['kernel']:.1f} s"
    )
    ours_in_memory, peer_in_memory = (
        measure(name, options.iterations, corpus, options.store, "/dev/shm")["cpu"]
        for name in ("stanch", "diskcache")
    )
    yield Figure(
        "CPU on a tmpfs",
        f"{ours_in_memory:.1f} s",
        f"diskcache {peer_in_memory:.1f} s",
        ours_in_memory / peer_in_memory,
    )
    yield cpu_beside("floor", "only encoding and compressing", at_most=1.2)
    yield cpu_beside("bare SQLite", "the same into bare SQLite")
    yield Figure("CPU to read it all back and compare it", f"{ours['read_cpu']:.1f} s")
    disk = ours["disk"]
    yield Figure("Disk", f"{disk / 1e6:,.0f} MB", f"raw {raw / 1e6:,.0f} MB", disk / raw, 0.35)
    peak = ours["peak"]
    yield Figure("Peak RSS", mib(peak), f"diskcache {mib(peer['peak'])}", peak / peer["peak"])
    yield growth(options.iterations, peak, once("stanch", max(options.iterations // 10, 1))["peak"])
    if options.longer:
        yield growth(10 * options.iterations, once("stanch", 10 * options.iterations)["peak"], peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--longer", action="store_true", help="also run ten times as long")
    parser.add_argument("--rounds", type=int, default=3, help="whose medians count")
    parser.add_argument("--store", help="a postgresql:// address; the server's CPU is not counted")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        name, count, corpus, folder, url = options.job
        print(json.dumps(CONTENDERS[name](lambda: iterations_of(corpus, count), Path(folder), url)))
        return
    with tempfile.NamedTemporaryFile() as corpus:
        write_corpus(corpus.name)
        print_table(list(figures_of(options, corpus.name)))


if __name__ == "__main__":
    main()
