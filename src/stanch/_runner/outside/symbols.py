"""Find the CPython in a target, check that stanch can read it, and look up its symbols."""

import re
import struct
from collections.abc import Iterable
from contextlib import suppress

from .elf import MAGIC, MAGIC_64_BIT, Image, Read
from .source import NotPythonError, UnreadableError

_SUPPORTED = "Stanch reads 64-bit CPython 3.11 to 3.15 with the GIL."
_NEWEST_MINOR = 15
_MOST_IMAGES = 4096


def wanted_symbols() -> list[str]:
    from ..._native import _reader  # imported late, because some installations lack the C core

    return _reader.needs()[0].split()


def find_symbols(read: Read, files: Iterable[tuple[int, str]], name: str) -> dict[str, int]:
    """`files` are the addresses at which files begin, with their paths. `name` begins messages."""
    programs, python, path, is_64_bit = [], None, "", True
    for _, (base, each_path) in zip(range(_MOST_IMAGES), files, strict=False):
        magic = read(base, len(MAGIC_64_BIT))
        if magic != MAGIC_64_BIT:
            is_64_bit &= not (magic.startswith(MAGIC) and "python" in each_path)
            continue
        with suppress(struct.error):
            image = Image(read, base)
            if image.is_program:
                programs.append(image)
            if python is None and image.find("Py_GetVersion"):
                python, path = image, each_path
    if python is None and not is_64_bit:
        raise UnreadableError(f"{name} runs a 32-bit Python. {_SUPPORTED}")
    if python is None:
        raise NotPythonError(f"{name} has no CPython loaded. {_SUPPORTED}")
    try:
        # A program that embeds Python may have its own copy of a variable, which then is the real one.
        symbols = {
            symbol: _find(programs, symbol) or python.find(symbol) or 0
            for symbol in wanted_symbols()
        }
        _check_version(read, python, symbols["Py_Version"], path, name)
    except struct.error:
        raise UnreadableError(f"{name} has a Python whose symbols cannot be read.") from None
    return symbols


def _find(programs: list[Image], symbol: str) -> int | None:
    for program in programs:
        with suppress(struct.error):  # a core may lack its file
            if address := program.find(symbol):
                return address
    return None


def _check_version(read: Read, python: Image, address: int, path: str, name: str) -> None:
    if not address:
        found = re.search(r"python(\d\.\d+)[^/]*$", path)
        what = f"Python {found[1]}" if found else "a Python older than 3.11"
        raise UnreadableError(f"{name} runs {what}. {_SUPPORTED}")
    _, _, minor, major = struct.unpack("<4B", read(address, 4))
    if (major, minor) > (3, _NEWEST_MINOR):
        raise UnreadableError(f"{name} runs Python {major}.{minor}. {_SUPPORTED} Upgrade stanch.")
    if python.find("_Py_DecRefShared"):
        raise UnreadableError(f"{name} runs a free-threaded Python {major}.{minor}. {_SUPPORTED}")
