"""StanchSaver beside LangGraph's InMemorySaver and SqliteSaver, on an ordinary add_messages graph.

Each saver runs in a process of its own, as its documentation sets it up. A turn adds two messages
of 2 KB, cut from the source of the standard library. Disk is measured while the saver is open,
write-ahead log included. At full size SqliteSaver needs 2 GB of disk, and InMemorySaver as much
memory.
"""

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil

SAVERS = ["InMemorySaver", "SqliteSaver", "StanchSaver"]
MESSAGE_CHARACTERS = 2048
SHORT_TURNS = 3
LAST_TURNS = 40  # a full garbage collection comes about every tenth turn, and costs several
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
    import stanch
    from stanch.integrations.langgraph import StanchSaver

    return StanchSaver(stanch.open_store(path))


class Subject:
    def __init__(self, name, folder):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.graph import START, MessagesState, StateGraph

        text = texts()
        builder = StateGraph(MessagesState)
        builder.add_node("reply", lambda state: {"messages": [AIMessage(next(text))]})
        builder.add_edge(START, "reply")
        self.graph = builder.compile(checkpointer=make_saver(name, folder / "agent.db"))
        self.question = lambda: {"messages": [HumanMessage(next(text))]}
        self.folder = folder

    def turn(self, thread):
        config = {"configurable": {"thread_id": str(thread)}}
        return len(self.graph.invoke(self.question(), config)["messages"])

    def disk(self):
        return sum(path.stat().st_size for path in self.folder.iterdir())


def resident():
    return psutil.Process().memory_info().rss


def long_thread(subject, turns):
    seconds, disk, before = [], [], resident()
    for turn in range(1, turns + 1):
        start = time.process_time()
        assert subject.turn("long") == 2 * turn
        seconds.append(time.process_time() - start)
        disk.append(subject.disk())
    return {
        "cpu": statistics.mean(seconds[-LAST_TURNS:]),
        "disk": [disk[turns * quarter // 4 - 1] for quarter in range(1, 5)],
        "resident": resident() - before,
    }


def short_threads(subject, threads):
    cpu, wall, warm = time.process_time(), time.perf_counter(), None
    for thread in range(threads):
        for turn in range(1, SHORT_TURNS + 1):
            assert subject.turn(thread) == 2 * turn
        if thread == threads // 4:
            warm = resident()
    return {
        "cpu": (time.process_time() - cpu) / threads / SHORT_TURNS,
        "wall": (time.perf_counter() - wall) / threads / SHORT_TURNS,
        "disk": subject.disk(),
        "resident": resident() - warm,
    }


def measure(work, size, folder):
    results = {}
    for name in SAVERS:
        with tempfile.TemporaryDirectory(dir=folder) as place:
            command = [sys.executable, __file__, "--child", name, work, str(size), place]
            results[name] = json.loads(subprocess.check_output(command))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=500, help="of the long thread; 0 skips it")
    parser.add_argument("--threads", type=int, default=2000, help="of 3 turns; 0 skips them")
    parser.add_argument("--folder", help="for the databases (default: the temporary folder)")
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, work, size, folder = options.child
        run = long_thread if work == "long" else short_threads
        print(json.dumps(run(Subject(name, Path(folder)), int(size))))
        return
    if options.turns:
        results = measure("long", options.turns, options.folder)
        print(f"One thread of {options.turns} turns (CPU: mean of the last {LAST_TURNS})")
        for name, each in results.items():
            disk = " ".join(f"{size / 1e6:7.1f}" for size in each["disk"])
            print(
                f"  {name:14} {each['cpu'] * 1e3:6.1f} ms CPU a turn"
                f"  RSS {each['resident'] / MIB:+7.1f} MiB  disk by quarter {disk} MB"
            )
        ours, peer = results["StanchSaver"], results["SqliteSaver"]
        print(
            f"  Beside SqliteSaver: {peer['disk'][-1] / ours['disk'][-1]:.0f} times less disk, "
            f"{ours['cpu'] / peer['cpu']:.2f} of the CPU"
        )
    if options.threads:
        results = measure("short", options.threads, options.folder)
        print(f"{options.threads} threads of {SHORT_TURNS} turns (RSS: after the first quarter)")
        for name, each in results.items():
            print(
                f"  {name:14} {each['cpu'] * 1e3:6.2f} ms CPU, {each['wall'] * 1e3:6.2f} ms a turn"
                f"  RSS {each['resident'] / MIB:+7.1f} MiB  disk {each['disk'] / 1e6:7.1f} MB"
            )
        ours, peer = results["StanchSaver"], results["SqliteSaver"]
        print(
            f"  Beside SqliteSaver: {ours['wall'] / peer['wall']:.2f} of the time, "
            f"{ours['cpu'] / peer['cpu']:.2f} of the CPU"
        )


if __name__ == "__main__":
    main()
