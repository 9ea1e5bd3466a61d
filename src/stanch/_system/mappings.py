"""The memory mappings of another process, and the right to read them."""

import os
from typing import NamedTuple

from .kernel_files import PROC, read_file


class Mapping(NamedTuple):
    start: int
    end: int
    mode: str
    """Such as "rw-p"."""
    offset: int
    name: str
    """A path, a label such as "[heap]", or nothing."""


def read_mappings(pid: int) -> list[Mapping]:
    """Empty if the process is exiting or unreadable."""
    mappings = []
    for line in read_file(PROC / f"{pid}/maps").split("\n"):
        if len(row := line.split(maxsplit=5)) >= 5:
            start, end = (int(each, 16) for each in row[0].split("-"))
            name = row[5].removesuffix(" (deleted)") if len(row) > 5 else ""
            mappings.append(Mapping(start, end, row[1], int(row[2], 16), name))
    return mappings


def open_memory(pid: int) -> int:
    """Return a descriptor that reads this process, and never a later one with its pid. Raises OSError."""
    return os.open(f"/proc/{pid}/mem", os.O_RDONLY)


def open_page_map(pid: int) -> int:
    """Return a descriptor that tells which pages are resident, or -1 where the kernel has none."""
    try:
        return os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)
    except OSError:
        return -1


def owner_of(pid: int) -> int:
    """Return the user who owns the process's memory. That is root for one that is not dumpable."""
    return os.stat(f"/proc/{pid}/mem").st_uid
