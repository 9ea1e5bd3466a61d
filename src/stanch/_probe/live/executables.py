"""Tell whether an executable is a Python that can take the probe's variables, without running it.

System calls go through `posix`, since tests mock `os` and some servers forbid its blocking calls.
"""

import os
import posix
import sys

_SUPPORTED_NAMES = tuple(f"python3.{minor}" for minor in range(11, 16))
_MOST_LINKS = 40
_ELF_64_BIT = b"\x7fELF\x02"
_PT_INTERP = 3


def is_python(path: str) -> bool:
    """Whether `path` is this interpreter, or another that has the name of a supported version.

    A free-threaded build may have such a name too. It removes the variables and runs without the probe.
    """
    if _is_same_file(path, sys.executable or ""):
        return True
    if not _has_supported_name(path):
        return False
    # Under another C library, the preloaded library might not load, and the child would not start.
    theirs, ours = _dynamic_loader(path), _dynamic_loader(sys.executable)
    return bool(theirs and ours) and _is_same_file(theirs, ours)


def first_line(path: str) -> bytes:
    return _read(path, 0, 256).partition(b"\n")[0]


def _has_supported_name(path: str) -> bool:
    for _ in range(_MOST_LINKS):
        if posix.lstat(path).st_mode & 0o170000 != 0o120000:
            break
        path = os.path.join(os.path.dirname(path), posix.readlink(path))
    folder, name = os.path.split(path)
    if name not in ("python", "python3"):
        return name in _SUPPORTED_NAMES
    # A virtual environment may hold a copy of its interpreter, and then a folder has the version.
    library = os.path.join(folder, "..", "lib")
    return posix.access(os.path.join(folder, "..", "pyvenv.cfg"), posix.F_OK) and any(
        posix.access(os.path.join(library, each), posix.F_OK) for each in _SUPPORTED_NAMES
    )


def _dynamic_loader(path: str) -> str:
    """Return the path of a 64-bit program's ld.so, or "" for a script or a static program."""
    header = _read(path, 0, 64)
    if not header.startswith(_ELF_64_BIT):
        return ""
    start, size, count = _number(header[32:40]), _number(header[54:56]), _number(header[56:58])
    table = _read(path, start, size * count)
    for segment in (table[size * index : size * (index + 1)] for index in range(count)):
        if _number(segment[:4]) == _PT_INTERP:
            name = _read(path, _number(segment[8:16]), _number(segment[32:40]))
            return os.fsdecode(name.partition(b"\0")[0])
    return ""


def _number(data: bytes) -> int:
    return int.from_bytes(data, sys.byteorder, signed=True)


def _read(path: str, offset: int, size: int) -> bytes:
    if posix.stat(path).st_mode & 0o170000 != 0o100000:  # opening a pipe or a device has effects
        return b""
    descriptor = posix.open(path, posix.O_RDONLY)
    try:
        return posix.pread(descriptor, min(max(size, 0), 4096), offset)
    finally:
        posix.close(descriptor)


def _is_same_file(one: str, other: str) -> bool:
    first, second = posix.stat(one), posix.stat(other)
    return (first.st_dev, first.st_ino) == (second.st_dev, second.st_ino)
