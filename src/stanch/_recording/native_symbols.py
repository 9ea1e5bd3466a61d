"""Name the function of a shared library that a recorded native frame lies in.

A frame is the text `+0x1a2b:4889dfe8c1f0ffff`: a return address in the library's own address space,
and the code that precedes it. A name is given only if the file still has that code there, and the
call lies within a symbol's size. So a library without `.symtab` has names only for what it exports.
"""

import os
import re
import stat
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from .demangle import readable_name

_FRAME = re.compile(r"\+0x([0-9a-f]{1,16}):((?:[0-9a-f]{2}){1,16})")
_SYMBOL = struct.Struct("<IBxHQQ")  # Elf64_Sym: name, kind and binding, section, start, size
_FUNCTION = 2
_EXECUTABLE = 4
_SYMBOLS_PER_READ = 8192
_BLOCK_BYTES = 1 << 16
_LONGEST_NAME = 4096
# These bound the time and memory that a damaged file can take.
_MOST_SECTIONS = 4096
_MOST_INDEXED = 1 << 22
_LARGEST_CODE_BYTES = 1 << 31


class _Section(NamedTuple):
    address: int
    offset: int
    size: int


class _Library(NamedTuple):
    code: list[_Section]
    symbols: _Section
    names: _Section
    functions: dict[int, "array[int]"]
    """For each block of addresses, the numbers of the symbols whose functions reach into it."""


def name_function(path: str, frame: str) -> str | None:
    """Return the function's name, or None if it has none or the file is not the recorded one."""
    parsed = _FRAME.fullmatch(frame)
    try:
        status = os.stat(path)
        if not parsed or not stat.S_ISREG(status.st_mode):
            return None
        version = status.st_ino, status.st_size, status.st_ctime_ns
        return _name(path, version, int(parsed[1], 16), bytes.fromhex(parsed[2]))
    except (OSError, ValueError, OverflowError, struct.error, ImportError, MemoryError):
        return None  # A report without a name is better than no report.


@lru_cache(maxsize=4096)
def _name(path: str, version: object, return_address: int, code: bytes) -> str | None:
    """`version` is only part of the cache's key, so that a file that has changed is read again."""
    library = _read_library(path, version)
    if library is None:
        return None
    with open(path, "rb") as file:
        start = return_address - len(code)
        if not any(_read(file, at, start - at.address, len(code)) == code for at in library.code):
            return None
        # A call that never returns may be its function's last instruction.
        names = list(_names_at(file, library, return_address - 1))
    # Among aliases, the public name usually has the fewest leading underscores and is the shortest.
    best = min(names, key=lambda name: (name.startswith("_"), len(name), name), default=None)
    return readable_name(best) if best else None


def _names_at(file: BinaryIO, library: _Library, address: int) -> Iterator[str]:
    for number in library.functions.get(address // _BLOCK_BYTES, ()):
        entry = _read(file, library.symbols, number * _SYMBOL.size, _SYMBOL.size)
        name_at, _, _, start, size = _SYMBOL.unpack(entry)
        if start <= address < start + size:
            name, end, _ = _read(file, library.names, name_at, _LONGEST_NAME).partition(b"\0")
            if name and end:
                yield name.decode()


def _read(file: BinaryIO, section: _Section, start: int, size: int) -> bytes:
    """Read up to `size` bytes from `start` within a section, and nothing outside it."""
    if not 0 <= start < section.size:
        return b""
    return os.pread(file.fileno(), min(size, section.size - start), section.offset + start)


@lru_cache(maxsize=16)
def _read_library(path: str, version: object) -> _Library | None:
    # The launcher shares the program's memory limit, and most reports have no native frame.
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        try:
            elf = ELFFile(file)
            if elf.elfclass != 64 or not elf.little_endian:
                return None
            # Only the headers are parsed. iter_sections() would also parse whole hash tables.
            file.seek(elf["e_shoff"])
            count = min(elf["e_shnum"], _MOST_SECTIONS)
            headers = [elf.structs.Elf_Shdr.parse_stream(file) for _ in range(count)]
        except Exception:  # pyelftools raises errors of many classes for a damaged file.
            return None
        sections = [_Section(each.sh_addr, each.sh_offset, each.sh_size) for each in headers]
        numbers = {each.sh_type: number for number, each in enumerate(headers)}
        table = numbers.get("SHT_SYMTAB", numbers.get("SHT_DYNSYM"))
        if table is None or headers[table].sh_link >= count:
            return None
        code = [sections[n] for n, each in enumerate(headers) if each.sh_flags & _EXECUTABLE]
        symbols, names = sections[table], sections[headers[table].sh_link]
        return _Library(code, symbols, names, _index_functions(file, symbols))


def _index_functions(file: BinaryIO, symbols: _Section) -> dict[int, "array[int]"]:
    """Scan the table in pieces, keeping four bytes for each function. It may have a million."""
    functions: dict[int, array[int]] = defaultdict(lambda: array("I"))
    room = _MOST_INDEXED
    for first in range(0, min(symbols.size // _SYMBOL.size, _MOST_INDEXED), _SYMBOLS_PER_READ):
        piece = _read(file, symbols, first * _SYMBOL.size, _SYMBOLS_PER_READ * _SYMBOL.size)
        for number, (_, kind, section, start, size) in enumerate(_SYMBOL.iter_unpack(piece), first):
            if kind & 0xF == _FUNCTION and section and size and start + size < _LARGEST_CODE_BYTES:
                for block in range(start // _BLOCK_BYTES, (start + size - 1) // _BLOCK_BYTES + 1):
                    functions[block].append(number)
                    room -= 1
                if room <= 0:
                    return functions
    return functions
