"""Log a loop of agents, each making 100 tool calls that return 10 KB of real text.

    python benchmarks/execution_log.py [--iterations 1000] [--longer 10] [--store URL]

Each contender runs in a process of its own. "floor" only encodes each iteration's calls with
MessagePack, compresses them with Zstandard and appends them to a file. The text is slices of the
standard library's source. The longer run needs about 3 GB of disk for each 10,000 iterations.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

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


def figures(disk):
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    return {"cpu": time.process_time(), "peak": peak, "disk": disk}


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
        measured = figures(store._database.size_bytes() if url else size_of(folder))

        past = store.load_execution(run.id)
        expected = (call for _, calls in work() for call in calls)
        for call, (arguments, text) in zip(past.tool_calls(), expected, strict=True):
            assert (call.arguments, call.result) == (arguments, text)
        for span, output in zip(past.spans(), past.list("outputs"), strict=True):
            assert span.output == output
        read = figures(0)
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
        return figures(size_of(folder))


def with_floor(work, folder, url):
    import msgspec
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    with open(folder / "log", "wb") as log:
        for _, calls in work():
            batch = [
                {"name": "read_file", "arguments": given, "result": text} for given, text in calls
            ]
            log.write(compressor.compress(msgspec.msgpack.encode(batch)))
    return figures(size_of(folder))


CONTENDERS = {"stanch": with_stanch, "diskcache": with_diskcache, "floor": with_floor}


def measure(name, iterations, corpus, url):
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([name, iterations, corpus, folder, url])
        result = json.loads(subprocess.check_output([sys.executable, __file__, "--job", job]))
    share = result["disk"] / (iterations * CALLS * RESULT_BYTES)
    print(
        f"{name:10} {iterations:10,} {result['cpu']:7.1f} s {result['peak'] / 2**20:6.1f} MiB "
        f"{result['disk'] / 1e6:7,.0f} MB ({share:.1%} of raw)",
        flush=True,
    )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--longer", type=int, default=10, help="times as long; 0 skips that run")
    parser.add_argument("--store", help="a postgresql:// address; the server's CPU is not counted")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        name, count, corpus, folder, url = options.job
        print(json.dumps(CONTENDERS[name](lambda: iterations_of(corpus, count), Path(folder), url)))
        return

    with tempfile.NamedTemporaryFile() as corpus:
        write_corpus(corpus.name)
        print(f"{'':10} {'iterations':>10} {'CPU':>9} {'peak RSS':>10} {'on disk':>10}")
        ours, peer, floor = (
            measure(name, options.iterations, corpus.name, options.store) for name in CONTENDERS
        )
        if options.longer:
            longer = measure(
                "stanch", options.iterations * options.longer, corpus.name, options.store
            )
            print(f"\npeak RSS of the longer run: {longer['peak'] / ours['peak']:.2f} x", end="")
    print(
        f"\nCPU: {ours['cpu'] / peer['cpu']:.2f} x diskcache, {ours['cpu'] / floor['cpu']:.2f} x floor"
    )
    print(f"Every result read back identical, in {ours['read_cpu']:.1f} s more of CPU.")


if __name__ == "__main__":
    main()
