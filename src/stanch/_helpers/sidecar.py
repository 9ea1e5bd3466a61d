"""The process that `stanch.start()` leaves beside a program, to do a launcher's work."""

import json
import signal
import socket
import sys
import time
from pathlib import Path

from .._cli.output import show
from .._cli.terminal import say, write
from .._model.errors import StanchError
from .._recording.analyse_recording import analyse_recording
from .._recording.folders import is_being_made
from .._runner.watch.control_socket import Message
from .._runner.watch.watcher import RecordingLimits, Watcher
from .._system.signals import await_signal

_EARLIER_KEPT = 3
_CONNECT_SECONDS = 30
_PREDECESSOR_SECONDS = 60


def main(argument: str) -> None:
    # A service manager signals every process in the cgroup, but the sidecar must outlast the program.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    settings = json.loads(argument)
    try:
        _wait_for_predecessor(settings["out"])
        with Watcher(
            "start",
            settings["name"],
            settings["out"] and Path(settings["out"]),
            None,
            say,
            limits=RecordingLimits(
                settings["cpu_share"],
                settings["disk_bytes"],
                _EARLIER_KEPT,
                settings["is_always_on"],
            ),
            external_pid=settings["pid"],
            listener=socket.socket(fileno=settings["listener"]),
        ) as watcher:
            exiting = _watch(watcher)
            watcher.control_socket.close()  # a program that starts now must get a new sidecar
            watcher.ended()
            report = analyse_recording(watcher.folder, journal=watcher.journal.latest).report
        write("\n", sys.stderr)
        show(report, sys.stderr)
        for connection in exiting:
            connection.close()
    except Exception as error:
        cause = str(error) if isinstance(error, StanchError) else f"Failed with {error!r}."
        say(f"{cause} The probe is off, and the program goes on without it.")


def _watch(watcher: Watcher) -> list[socket.socket]:
    """Watch until every process has ended or said that it is exiting.

    Returns the connection of the last to say so. That process waits until the connection is closed.
    """
    leaving: set[int] = set()
    connections: list[socket.socket] = []

    def note_exit(message: Message) -> None:
        if message.words[0] == "leave":
            leaving.intersection_update(each.pid for each in watcher.processes)
            leaving.add(message.pid)
            if all(each.pid in leaving for each in watcher.processes):
                connections.append(message.connection.dup())

    watcher.on_other_message = note_exit
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # a probe wakes us with it
    while True:
        watcher.tend()
        has_begun = watcher.probe_count or watcher.age > _CONNECT_SECONDS
        if connections or (has_begun and not watcher.processes):
            return connections
        await_signal([signal.SIGCHLD], watcher.rest_seconds)


def _wait_for_predecessor(out: str | None) -> None:
    """Wait until `out` is free. After a quick restart, the previous sidecar may still be using it."""
    deadline = time.monotonic() + _PREDECESSOR_SECONDS
    while out and is_being_made(Path(out)) and time.monotonic() < deadline:
        time.sleep(0.05)
