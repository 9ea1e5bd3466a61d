"""The process that `stanch.start()` leaves beside a program, to do a launcher's work."""

import json
import signal
import socket
import sys
import time
from pathlib import Path

from .._model.errors import StanchError
from .._runner.judging import judge
from .._runner.switchboard import Call
from .._runner.watcher import Limits, Watcher
from .terminal import say, show, write

_EARLIER_KEPT = 3


def main(argument: str) -> None:
    # A service manager signals every process in the cgroup, and we must outlast the program.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    settings = json.loads(argument)
    try:
        with Watcher(
            "start",
            settings["name"],
            settings["out"] and Path(settings["out"]),
            None,
            say,
            limits=Limits(settings["cpu_share"], settings["disk_bytes"], _EARLIER_KEPT),
            guest=settings["pid"],
            listener=socket.socket(fileno=settings["listener"]),
        ) as watcher:
            last_to_leave = _watch(watcher)
            watcher.ended()
            report = judge(watcher.folder).report
        write("\n", sys.stderr)
        show(report, sys.stderr)
        for line in last_to_leave:
            line.close()
    except Exception as error:
        cause = str(error) if isinstance(error, StanchError) else f"Failed with {error!r}."
        say(f"{cause} The probe is off, and the program goes on without it.")


def _watch(watcher: Watcher) -> list[socket.socket]:
    """Until the last process ends or says that it is ending. It then waits on the line returned."""
    leaving: set[int] = set()
    lines: list[socket.socket] = []

    def hear(call: Call) -> None:
        if call.words == ["leave"]:
            leaving.intersection_update(each.pid for each in watcher.processes)
            leaving.add(call.pid)
            if all(each.pid in leaving for each in watcher.processes):
                lines.append(call.line.dup())

    watcher.on_other_call = hear
    while not lines and (watcher.processes or watcher.age < 1):
        watcher.tend()
        time.sleep(watcher.rest_seconds)
    return lines
