"""The copies that are alive: start them, tend them, and file each one when it is gone."""

import shutil
import socket
from collections import Counter
from collections.abc import Callable
from enum import StrEnum

from .._model.errors import StanchError
from .archive.writer import Archive
from .children import Children
from .instance import Instance
from .policy import Reason
from .settings import Settings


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
    ) -> None:
        self.settings = settings
        self.listener = listener
        self.children = children
        self.say = say
        self.copies: list[Instance] = []
        # Each is there from the start, since Prometheus sees no increase in a series that is new.
        self.recycles = Counter[str](dict.fromkeys(map(str, Reason), 0))
        self.failures = Counter[str](dict.fromkeys(map(str, Failure), 0))
        self._archive = archive
        self._started = 0

    def start(self, noun: str) -> Instance:
        self._started += 1
        name, folder = f"{noun} {self._started}", self._archive.new_folder()
        try:
            copy = Instance(name, folder, self.settings, self.listener, self.children, self.say)
        except StanchError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self.copies.append(copy)
        self._guard()
        return copy

    def tend(self) -> None:
        for copy in list(self.copies):
            copy.tend()
            if copy.is_gone:
                self.copies.remove(copy)
                copy.close()
                # A service that never came up has nothing to judge, and has printed its own error.
                has_worked = copy.ready_at is not None or self.settings.retries is not None
                self._archive.file(copy, with_report=has_worked)
        self._guard()

    def _guard(self) -> None:
        self.children.guard([pid for copy in self.copies for pid in copy.pids])
