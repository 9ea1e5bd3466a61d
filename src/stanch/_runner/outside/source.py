"""What a reader needs of the memory that it reads, whether that is a process's or a core file's."""

import os
from dataclasses import dataclass, field
from enum import IntFlag
from typing import NamedTuple

from ..._model.errors import StanchError


class UnreadableError(StanchError):
    """The heap cannot be read. The message says why, and what to do."""


class NotPythonError(UnreadableError):
    """No CPython is loaded."""


class EndedError(UnreadableError):
    """The process has ended, or has started another program."""


class Flags(IntFlag):
    """_native/reader/cached_memory.h explains these, and has the same numbers."""

    DATA = 1
    MAIN_HEAP = 2
    OFF_LIMITS = 4


class Segment(NamedTuple):
    """A mapping of the target. In a core, its bytes lie at `offset` in the file `descriptor`."""

    start: int
    end: int
    offset: int
    descriptor: int
    flags: int


@dataclass
class Source:
    name: str
    """What a message begins with, such as "Process 4182"."""
    symbols: dict[str, int] = field(default_factory=dict)
    memory_descriptor: int = -1
    pagemap_descriptor: int = -1
    notes: list[str] = field(default_factory=list)
    """What the source lacks, in sentences for the report or for an error."""
    descriptors: list[int] = field(default_factory=list)
    """All that `close` closes."""

    def segments(self) -> list[Segment]:
        """Return the mappings as they are now, in order of address."""
        raise NotImplementedError

    def resident_bytes(self) -> int:
        """Return the resident memory that no file backs. For a core this is only a ceiling."""
        raise NotImplementedError

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
