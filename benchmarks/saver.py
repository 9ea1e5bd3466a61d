"""StanchSaver beside LangGraph's InMemorySaver, SqliteSaver and PostgresSaver.

The graph is an ordinary one with add_messages. Each saver runs in a process of its own, as its
documentation sets it up. A turn adds two messages of 2 KB, cut from the source of the standard
library. Disk is measured while the saver is open, write-ahead log included. At full size
SqliteSaver needs 2 GB of disk, and InMemorySaver as much memory. PostgreSQL is the tests' private
server, on loopback and without fsync.
"""

import argparse
import itertools
import json
import sqlite3
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import psutil
from figures import Figure, print_table, progress

SAVERS = ["InMemorySaver", "SqliteSaver", "StanchSaver"]
MESSAGE_CHARACTERS = 2048
SHORT_TURNS = 3
LAST_TURNS = 40  # a full garbage collection comes about every tenth turn, and costs several
STEPS_PER_GO = 20
MIB = 1 << 20


def texts():
    while True:
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
            source = path.read_text(encoding="utf-8")
            for end in range(MESSAGE_CHARACTERS, len(source), MESSAGE_CHARACTERS):
                yield source[end - MESSAGE_CHARACTERS : end]


def make_saver(name, path):
    if name == "InMemorySaver":
        from langgraph.checkpoint.memory import InMemorySaver

        return InMemorySaver()
    if name == "SqliteSaver":
        from langgraph.checkpoint.sqlite import SqliteSaver

        return SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    if name == "PostgresSaver":
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg.rows import dict_row

        saver = PostgresSaver(
            psycopg.connect(path, autocommit=True, prepare_threshold=0, row_factory=dict_row)
        )
        saver.setup()
        return saver
    import stanch
    from stanch.integrations.langgraph import StanchSaver

    return StanchSaver(stanch.open_store(path))


class Subject:
    def __init__(self, name, folder, url=None):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.graph import START, MessagesState, StateGraph

        text = texts()
        builder = StateGraph(MessagesState)
        builder.add_node("reply", lambda state: {"messages": [AIMessage(next(text))]})
        builder.add_edge(START, "reply")
        self.graph = builder.compile(checkpointer=make_saver(name, url or folder / "agent.db"))
        self.question = lambda: {"messages": [HumanMessage(next(text))]}
        self.folder = folder

    def turn(self, thread):
        config = {"configurable": {"thread_id": str(thread)}}
        return len(self.graph.invoke(self.question(), config)["messages"])

    def disk(self):
        return sum(path.stat().st_size for path in self.folder.iterdir())


def resident():
    return psutil.Process().memory_info().rss


def long_thread(subject):
    for turn in itertools.count(1):
        start = time.process_time()
        assert subject.turn("long") == 2 * turn
        yield {"cpu": time.process_time() - start, "disk": subject.disk(), "resident": resident()}


def short_threads(subject):
    for thread in itertools.count():
        cpu, wall = time.process_time(), time.perf_counter()
        for turn in range(1, SHORT_TURNS + 1):
            assert subject.turn(thread) == 2 * turn
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        yield {"cpu": cpu / SHORT_TURNS, "wall": wall / SHORT_TURNS, "resident": resident()}


WORK = {"long": long_thread, "short": short_threads}


def serve(name, work, folder, url=None):
    steps = WORK[work](Subject(name, Path(folder), url))
    for line in sys.stdin:
        print(json.dumps(list(itertools.islice(steps, int(line)))), flush=True)


def measure(work, size, folder, names=SAVERS, cluster=None):
    """For each saver, the figures of each step. They take turns, so that drift hits them alike."""
    steps = {name: [] for name in names}
    with ExitStack() as stack:
        children = {}
        for name in names:
            place = stack.enter_context(tempfile.TemporaryDirectory(dir=folder))
            command = [sys.executable, __file__, "--child", name, work, place]
            command += [cluster.new_url()] if cluster else []
            child = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
            children[name] = stack.enter_context(child)
        for done in range(0, size, STEPS_PER_GO):
            for name, child in children.items():
                print(min(STEPS_PER_GO, size - done), file=child.stdin, flush=True)
                steps[name] += json.loads(child.stdout.readline())
    return steps


def each_saver(steps, summarize):
    return [summarize(steps[name]) for name in ("StanchSaver", "SqliteSaver", "InMemorySaver")]


def time_figure(measure, steps, clock, at_most, last=0):
    ours, peer, in_memory = each_saver(
        steps, lambda steps: 1e3 * statistics.mean(each[clock] for each in steps[-last:])
    )
    beside = f"SqliteSaver {peer:.1f} ms (InMemorySaver {in_memory:.1f})"
    return Figure(measure, f"{ours:.1f} ms", beside, ours / peer, at_most)


def growth_figure(measure, steps, since):
    ours, peer, in_memory = each_saver(
        steps, lambda steps: round((steps[-1]["resident"] - steps[since]["resident"]) / MIB)
    )
    return Figure(
        measure, f"{ours:,} MiB", f"SqliteSaver {peer:,} MiB (InMemorySaver {in_memory:,})"
    )


def long_figures(turns, folder):
    progress(f"One thread of {turns} turns")
    steps = measure("long", turns, folder)
    ours, peer, _ = each_saver(steps, lambda steps: steps[-1]["disk"] / 1e6)
    half = steps["StanchSaver"][turns // 2]["disk"] / 1e6
    what, beside = f"One thread of {turns:,} turns: disk", f"SqliteSaver {peer:,.0f} MB"
    yield Figure(what, f"{ours:.1f} MB ({half:.1f} halfway)", beside, ours / peer, 1 / 200)
    yield time_figure("CPU per turn at its end", steps, "cpu", 0.5, last=LAST_TURNS)
    yield growth_figure("Growth of RSS", steps, since=0)


def short_figures(threads, folder):
    progress(f"{threads} threads of {SHORT_TURNS} turns")
    steps = measure("short", threads, folder)
    yield time_figure(
        f"{threads:,} threads of {SHORT_TURNS} turns: time per turn", steps, "wall", 1
    )
    yield time_figure("CPU per turn", steps, "cpu", 1)
    yield growth_figure("Growth of RSS after the first quarter", steps, since=threads // 4)


def postgres_figures(threads, folder):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.databases import Cluster

    progress(f"{threads} threads of {SHORT_TURNS} turns on PostgreSQL")
    cluster = Cluster()
    try:
        cluster.start()
        steps = measure("short", threads, folder, ["StanchSaver", "PostgresSaver"], cluster)
    finally:
        cluster.remove()
    for what, clock in [("On PostgreSQL: time per turn", "wall"), ("CPU of the client", "cpu")]:
        ours, peer = (
            1e3 * statistics.mean(step[clock] for step in each) for each in steps.values()
        )
        yield Figure(what, f"{ours:.1f} ms", f"PostgresSaver {peer:.1f} ms", ours / peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=500, help="of the long thread; 0 skips it")
    parser.add_argument("--threads", type=int, default=1000, help="of 3 turns; 0 skips them")
    parser.add_argument("--folder", help="for the databases (default: the temporary folder)")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        serve(*options.child)
        return
    long = long_figures(options.turns, options.folder) if options.turns else []
    short = short_figures(options.threads, options.folder) if options.threads else []
    remote = postgres_figures(options.threads, options.folder) if options.threads else []
    print_table([*long, *short, *remote])


if __name__ == "__main__":
    main()
