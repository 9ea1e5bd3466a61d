"""Start instances, tend those that are alive, and archive each when its processes are gone."""

import os
import shutil
import socket
import time
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

from .._metrics.instance_stats import InstanceStats
from .._model.errors import StanchError
from .._runner.watch.watcher import Watcher
from .archive.writer import Archive
from .children import Child, Children
from .instance import Instance
from .policy import Reason
from .settings import LISTENER_PLACEHOLDER, Settings


class Failure(StrEnum):
    OOM = "oom"
    EXIT = "exit"
    START = "start"
    LIMIT = "limit"


class Instances:
    def __init__(
        self,
        settings: Settings,
        listener: socket.socket | None,
        children: Children,
        archive: Archive,
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self.listener = listener
        self.children = children
        self.say = say
        self.clock = clock
        self.alive: list[Instance] = []
        # Every count starts at zero, because Prometheus sees no increase in a series that is new.
        self.recycles = Counter[str](dict.fromkeys(map(str, Reason), 0))
        self.failures = Counter[str](dict.fromkeys(map(str, Failure), 0))
        self._archive = archive
        self._started = 0

    def start(self, noun: str) -> Instance:
        """Start the command in a new folder. Messages call the instance `noun` and its number."""
        self._started += 1
        name, folder = f"{noun} {self._started}", self._archive.new_folder()
        try:
            child, watcher, stats = self._spawn(folder)
        except StanchError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        port = self.listener.getsockname()[1] if self.listener else None
        instance = Instance(name, child, watcher, stats, self.settings, port, self.say, self.clock)
        self.alive.append(instance)
        self._guard()
        return instance

    def _spawn(self, folder: Path) -> tuple[Child, Watcher, InstanceStats]:
        program, limit = self.settings.program, self.settings.limits.memory_bytes
        watcher = Watcher(
            "run", program.name, folder, None, self.say, limits=self.settings.recording
        )
        mark = f"{os.getpid()}.{folder.name}"
        command, inherited = list(program.arguments), []
        environment = {**watcher.environment(), "STANCH_COPY": mark}
        if self.listener:
            number = self.listener.fileno()
            command = [word.replace(LISTENER_PLACEHOLDER, str(number)) for word in command]
            environment["STANCH_LISTEN_FD"] = str(number)
            environment["STANCH_LISTENER"] = str(os.fstat(number).st_ino)
            inherited.append(number)
        try:
            child = self.children.start(command, environment, inherited)
        except OSError as error:
            watcher.__exit__()
            raise StanchError(
                f"Could not start {command[0]}: {error.strerror}. Check that it runs by itself."
            ) from None
        watcher.started(child.pid)
        stats = InstanceStats(watcher, child.pid, f"STANCH_COPY={mark}", limit, self.clock)
        return child, watcher, stats

    def tend(self) -> None:
        for instance in list(self.alive):
            instance.tend()
            if instance.is_gone:
                self.alive.remove(instance)
                instance.close()
                has_worked = instance.ready_at is not None or not self.settings.is_service
                self._archive.finish(instance, has_worked=has_worked)
        self._guard()

    def _guard(self) -> None:
        self.children.guard([pid for instance in self.alive for pid in instance.pids])
