"""Look up the symbols that a program or library exports, in its loaded image.

The image is read in the target's own memory, and not in its file. The file may lie in another container, or may
have been replaced by an upgrade since. The dynamic linker needs these tables, so stripping leaves them alone.
The memory is untrusted, and every loop here has a bound.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

Read = Callable[[int, int], bytes]
"""Return the bytes at an address, or fewer if some cannot be read."""

MAGIC = b"\x7fELF"
MAGIC_64_BIT = MAGIC + b"\2\1"  # little-endian
LOAD, DYNAMIC, INTERPRETER, NOTE = 1, 2, 3, 4

_HEADER = struct.Struct("<16xH14xQQ8xH")
_PROGRAM_HEADER = struct.Struct("<2I2Q8x2Q8x")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<I2xHQ8x")
_HASH, _STRINGS, _SYMBOLS, _GNU_HASH = 4, 5, 6, 0x6FFFFEF5
_MOST_HEADERS = 64
_LARGEST_DYNAMIC_BYTES = 16 << 10
_LONGEST_CHAIN = 256


class Header(NamedTuple):
    kind: int
    program_headers_at: int
    section_headers_at: int
    program_header_count: int


class ProgramHeader(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_bytes: int
    memory_bytes: int


def read_header(read: Read, base: int) -> Header:
    return Header._make(_HEADER.unpack(read(base, _HEADER.size)))


def read_program_headers(read: Read, at: int, count: int) -> list[ProgramHeader]:
    data = read(at, count * _PROGRAM_HEADER.size)
    return list(map(ProgramHeader._make, _PROGRAM_HEADER.iter_unpack(data)))


class Image:
    """A 64-bit ELF image that is loaded at `base`. Raises struct.error where it cannot be read."""

    def __init__(self, read: Read, base: int) -> None:
        self._read = read
        header = read_header(read, base)
        count = min(header.program_header_count, _MOST_HEADERS)
        parts = read_program_headers(read, base + header.program_headers_at, count)
        self.is_program = any(each.kind == INTERPRETER for each in parts)
        self._bias = base - next((e.address - e.offset for e in parts if e.kind == LOAD), 0)
        self._tables: dict[int, int] = {}
        for part in (each for each in parts if each.kind == DYNAMIC):
            data = read(self._bias + part.address, min(part.memory_bytes, _LARGEST_DYNAMIC_BYTES))
            for tag, value in _DYNAMIC_ENTRY.iter_unpack(data):
                if not tag:
                    break
                # glibc's loader turns these entries into addresses, and musl's does not.
                self._tables[tag] = value if value >= base else value + self._bias

    def find(self, name: str) -> int | None:
        """Return the address of a symbol that this image defines."""
        if not {_STRINGS, _SYMBOLS} <= self._tables.keys():
            return None
        wanted = name.encode() + b"\0"
        for index in self._candidates(name.encode()):
            data = self._read(self._tables[_SYMBOLS] + index * _SYMBOL.size, _SYMBOL.size)
            name_at, section, value = _SYMBOL.unpack(data)
            if section and self._read(self._tables[_STRINGS] + name_at, len(wanted)) == wanted:
                return int(self._bias + value)
        return None

    def _numbers(self, address: int, count: int = 1) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._read(address, 4 * count))

    def _candidates(self, name: bytes) -> list[int]:
        if _GNU_HASH in self._tables:
            return self._gnu_chain(self._tables[_GNU_HASH], name)
        return self._old_chain(self._tables[_HASH], name) if _HASH in self._tables else []

    def _gnu_chain(self, table: int, name: bytes) -> list[int]:
        code = 5381
        for byte in name:
            code = (code * 33 + byte) & 0xFFFFFFFF
        bucket_count, first_symbol, filter_words, _ = self._numbers(table, 4)
        buckets = table + 16 + 8 * filter_words
        (first,) = self._numbers(buckets + 4 * (code % (bucket_count or 1)))
        found = []
        for index in range(first, first + _LONGEST_CHAIN) if first >= max(first_symbol, 1) else ():
            (entry,) = self._numbers(buckets + 4 * (bucket_count + index - first_symbol))
            if entry | 1 == code | 1:
                found.append(index)
            if entry & 1:
                break
        return found

    def _old_chain(self, table: int, name: bytes) -> list[int]:
        code = 0
        for byte in name:
            code = (code << 4) + byte
            code = (code ^ (code & 0xF0000000) >> 24) & 0x0FFFFFFF
        (bucket_count,) = self._numbers(table)
        (index,) = self._numbers(table + 8 + 4 * (code % (bucket_count or 1)))
        found: list[int] = []
        while index and len(found) < _LONGEST_CHAIN:
            found.append(index)
            (index,) = self._numbers(table + 8 + 4 * (bucket_count + index))
        return found
