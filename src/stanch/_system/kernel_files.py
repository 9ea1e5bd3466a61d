"""Read the files of /proc and of cgroups. A file that cannot be read counts as empty."""

import os
from pathlib import Path

PROC = Path("/proc")


def read_file(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def read_short_file(path: str) -> bytes:
    """Return up to 4 KiB. For files that are polled, where a file object would triple the cost."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_numbers(path: Path) -> dict[str, int]:
    """Parse the lines that begin with a name and a number. `MemTotal: 8 kB` gives {"MemTotal:": 8}."""
    rows = map(str.split, read_file(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
