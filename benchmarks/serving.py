"""Throughput and latency of a saturated server under each watcher, beside a plain copy.

Each copy has one core for its server, its clients, its launcher and its captures, so whatever the watcher
does is taken from the requests. The two swap cores five times a second. A pair is timed from its first
request, and is repeated with fresh processes.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from chat_server import Server, pin, request, saturate
from figures import Figure, print_table, progress
from watchers import ALWAYS_ON, CORES, DDTRACE, DEFAULT, MEMRAY, PLAIN, with_interval

CLIENTS = 8
TURN_SECONDS = 0.2
FIRST_SECONDS, WHOLE_SECONDS = 20, 120
LEAK_BYTES = 10_000
SEEDS = count(1)


def compete(tool, seconds, *, options=(), leak_bytes=0):
    """Return the requests of the watched and of the plain copy, as seconds since the start and latency."""
    progress(f"  {tool.name} for {seconds} s")
    seed = next(SEEDS)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Server(tool, seed, options=options, leak_bytes=leak_bytes)),
            stack.enter_context(Server(PLAIN, seed, leak_bytes=leak_bytes)),
        ]
        for server in servers:
            request(server.port)
        began, sides, loads = time.monotonic(), [], []
        for server in servers:
            others = set(multiprocessing.active_children())
            pool = stack.enter_context(multiprocessing.Pool(1))
            [clients] = set(multiprocessing.active_children()) - others
            sides.append((server.process.pid, clients.pid))
            loads.append(pool.apply_async(saturate, (server.port, CLIENTS, began + seconds)))
        for turn in range(round(seconds / TURN_SECONDS)):
            for index in (turn % 2, 1 - turn % 2):
                for pid in sides[index]:
                    pin(pid, CORES[(index + turn) % 2])
            time.sleep(max(began + (turn + 1) * TURN_SECONDS - time.monotonic(), 0))
        return [[(end - began, latency) for end, latency in load.get()] for load in loads]


def ratios(pair, since=0, until=FIRST_SECONDS):
    """Return the watched copy's time per request and p99, divided by the plain copy's."""
    ours, plain = ([latency for at, latency in side if since <= at < until] for side in pair)
    our_p99, plain_p99 = (statistics.quantiles(each, n=100)[98] for each in (ours, plain))
    return len(plain) / len(ours), our_p99 / plain_p99


def figures(title, measured, peers, targets=(None, None)):
    return [
        Figure(
            f"{title}: {name}",
            with_interval(ours := [each[index] for each in measured]),
            "; ".join(
                f"{peer} {with_interval([it[index] for it in peers[peer]])}" for peer in peers
            )
            or PLAIN.name,
            statistics.fmean(ours),
            targets[index],
        )
        for index, name in enumerate(["time per request", "p99"])
    ]


def leaking():
    with tempfile.TemporaryDirectory() as folder:
        options = ["--json", path := Path(folder, "report.json")]
        pair = compete(ALWAYS_ON, WHOLE_SECONDS, options=options, leak_bytes=LEAK_BYTES)
        report = json.loads(path.read_text())
    [leak] = [each for each in report["findings"] if each["verdict"] == "leak"]
    assert leak["holder"] == "chat_app.transcripts", leak["holder"]
    assert leak["site"]["code"].startswith("transcripts.append"), leak["site"]
    cost = ratios(pair, until=WHOLE_SECONDS)[0]
    return Figure(
        f"Always on, leaking 10 KB a request: time per request over {WHOLE_SECONDS} s",
        f"{cost - 1:+.1%}; holder and line from the checkpoints of the first {report['seconds']:.0f} s",
        "a plain copy that leaks too",
        cost,
        at_most=1.03,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    peers = {
        tool.name: [ratios(compete(tool, 8)) for _ in range(times)]
        for tool, times in ((DDTRACE, 2), (MEMRAY, 1), (PLAIN, 3))
    }
    early = [ratios(compete(ALWAYS_ON, FIRST_SECONDS)) for _ in range(repeats - 1)]
    long = compete(ALWAYS_ON, 160)
    later = [ratios(long, since=FIRST_SECONDS, until=160)]
    default = [ratios(compete(DEFAULT, FIRST_SECONDS))]
    targets = (1 / 0.98, 1.05)
    print_table(
        [
            *figures(f"Always on, first {FIRST_SECONDS} s", [*early, ratios(long)], peers, targets),
            *figures("Always on, the next 140 s", later, {}, targets),
            leaking(),
            *figures(f"Default, first {FIRST_SECONDS} s", default, {}),
        ]
    )


if __name__ == "__main__":
    main()
