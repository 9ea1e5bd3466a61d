"""An ELF core file as a source, whether the kernel or gcore wrote it.

A core leaves out the parts of programs and libraries that never change, such as the names of built-in types.
Those are read from the files themselves. A core is untrusted: every size in it is checked, and a file that it
names is used only if it is a program or library whose first page is the one in the core.
"""

import os
import stat
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..._model.errors import UsageError
from ..._model.quantities import format_size
from . import elf
from .source import Flags, Segment, Source, UnreadableError
from .symbols import find_symbols

_CORE = 4
_WRITABLE = 2
_MORE_HEADERS = 0xFFFF  # the real count is then in the first section header
_FILES_NOTE = 0x46494C45
_PAGE_BYTES = 4096
_ADDRESS_LIMIT = 1 << 48
_MOST_MAPPINGS = 1 << 18
_LARGEST_NOTES_BYTES = 64 << 20
_MOST_OPEN_FILES = 768
_NAMES_LISTED = 3
_COMPRESSED = (b"\x28\xb5\x2f\xfd", b"\x1f\x8b", b"\xfd7zXZ", b"\x04\x22\x4d\x18")


class _MappedFile(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class CoreSource(Source):
    """`root` is the folder that stands for / in the paths of the program's files."""

    def __init__(self, path: Path, root: Path | None = None) -> None:
        super().__init__(str(path))
        self._root = root
        self._segments: list[Segment] = []
        self._unusable: dict[str, str] = {}
        try:
            self._open(path)
        except BaseException:
            self.close()
            raise

    def segments(self) -> list[Segment]:
        return self._segments

    def resident_bytes(self) -> int:
        return sum(each.end - each.start for each in self._segments if each.flags & Flags.DATA)

    def _open(self, path: Path) -> None:
        try:
            self._core = self._open_plain_file(path)
        except OSError as error:
            raise UsageError(f"--core {path}: {error.strerror}.") from None
        try:
            headers = self._read_headers()
            files = self._read_notes([each for each in headers if each.kind == elf.NOTE])
        except (struct.error, ValueError):
            raise UnreadableError(
                f"{path} is damaged, or was cut short before its list of mappings. Make the core again."
            ) from None
        loads = [each for each in headers if each.kind == elf.LOAD and each.file_bytes]
        self._add_dumped(loads, files)
        self._add_files(loads, files)
        self._find_python(files)
        self._mark_main_heap()

    def _open_plain_file(self, path: Path) -> int:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a device could have an effect
            raise OSError(0, "it is not a plain file")
        self.descriptors.append(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        return self.descriptors[-1]

    def _read_headers(self) -> list[elf.ProgramHeader]:
        read = partial(_read_file, self._core)
        start = read(0, len(elf.MAGIC_64_BIT))
        if start.startswith(_COMPRESSED):
            raise UsageError(
                f"{self.name} is compressed. Unpack it first, as coredumpctl dump --output does."
            )
        if start != elf.MAGIC_64_BIT or (header := elf.read_header(read, 0)).kind != _CORE:
            raise UsageError(
                f"{self.name} is not the core file of a 64-bit Linux process. Make one with gcore PID."
            )
        count = header.program_header_count
        if count == _MORE_HEADERS:
            (count,) = struct.unpack("<I", read(header.section_headers_at + 44, 4))
        if count > _MOST_MAPPINGS:
            raise UnreadableError(
                f"{self.name} has {count:,} mappings, and stanch reads at most {_MOST_MAPPINGS:,}."
            )
        return elf.read_program_headers(read, header.program_headers_at, count)

    def _read_notes(self, parts: list[elf.ProgramHeader]) -> list[_MappedFile]:
        files = None
        for part in parts[:4]:
            data = _read_file(self._core, part.offset, min(part.file_bytes, _LARGEST_NOTES_BYTES))
            for kind, content in _notes(data):
                if kind == _FILES_NOTE:
                    files = _mapped_files(content)
        if files is None:
            raise ValueError
        return sorted(each for each in files if _is_range(each.start, each.end))

    def _add_dumped(self, loads: list[elf.ProgramHeader], files: list[_MappedFile]) -> None:
        size, missing = os.fstat(self._core).st_size, 0
        file_starts = {each.start for each in files}
        for load in sorted(loads, key=lambda each: each.address):
            present = min(load.file_bytes, max(size - load.offset, 0)) // _PAGE_BYTES * _PAGE_BYTES
            missing += load.file_bytes - present
            is_data = load.flags & _WRITABLE and load.address not in file_starts
            end = load.address + present
            overlaps = self._segments and load.address < self._segments[-1].end
            if _is_range(load.address, end) and not overlaps:
                flags = Flags.DATA if is_data else 0
                self._segments.append(Segment(load.address, end, load.offset, self._core, flags))
        # Segments that share their bytes would make the work far greater than the file.
        if sum(each.end - each.start for each in self._segments) > size:
            raise UnreadableError(
                f"{self.name} is damaged: its parts overlap. Make the core again."
            )
        if missing >= _PAGE_BYTES:
            self.notes.append(
                f"The core was cut short and lacks {format_size(missing)}, so any answer is partial. "
                "Raise ulimit -c, or free some disk, and make it again."
            )

    def _add_files(self, loads: list[elf.ProgramHeader], files: list[_MappedFile]) -> None:
        """Fill the gaps that the core left on purpose from the files that were mapped there."""
        dumped = {each.address: each.file_bytes for each in loads}
        beginnings = {each.path: each.start for each in reversed(files) if not each.offset}
        descriptors = {}
        for path in sorted(beginnings, key=lambda each: "python" not in os.path.basename(each)):
            first_page = self._read(beginnings[path], _PAGE_BYTES)
            may_be_image = not first_page or first_page.startswith(elf.MAGIC)
            if may_be_image and len(self.descriptors) < _MOST_OPEN_FILES:
                descriptors[path] = self._open_image(path, first_page)
        filled, previous_end = [], 0
        for each in files:
            skipped = dumped.get(each.start, 0)
            start, descriptor = each.start + skipped, descriptors.get(each.path)
            is_free = start >= previous_end and not self._read(start, 1)
            if descriptor is not None and _is_range(start, each.end) and is_free:
                filled.append(Segment(start, each.end, each.offset + skipped, descriptor, 0))
                previous_end = each.end
        self._segments = sorted(self._segments + filled)

    def _open_image(self, path: str, first_page: bytes) -> int | None:
        """The first page has the file's build ID, so it tells one build from another."""
        try:
            descriptor = self._open_plain_file(Path(f"{self._root or ''}{path}"))
        except (OSError, ValueError):
            problem = "is missing"
        else:
            found = _read_file(descriptor, 0, _PAGE_BYTES)
            if found.startswith(elf.MAGIC) and found == (first_page[: len(found)] or found):
                return descriptor
            os.close(self.descriptors.pop())
            problem = "is another build than the one that ran"
        if first_page or "python" in os.path.basename(path):
            self._unusable[path] = problem
        return None

    def _find_python(self, files: list[_MappedFile]) -> None:
        beginnings = [(each.start, each.path) for each in files if not each.offset]
        advice = "Give --root a folder with the files of the machine or container where it ran."
        pythons = [
            e for e in self._unusable if os.path.basename(e).startswith(("python", "libpython"))
        ]
        try:
            self.symbols = find_symbols(self._read, beginnings, self.name)
        except UnreadableError as error:
            if pythons:
                path = max(pythons, key=lambda each: "libpython" in each)
                where = f"{self._root or ''}{path}"
                raise UnreadableError(
                    f"{self.name} needs the Python that it ran, but {where} {self._unusable[path]}. {advice}"
                ) from None
            raise UnreadableError(" ".join([str(error), *self.notes])) from None
        if names := [os.path.basename(each) for each in self._unusable]:
            more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
            self.notes.append(
                f"Missing or different here: {', '.join(names[:_NAMES_LISTED])}{more}. Types that they "
                f'define are shown as "?". {advice}'
            )

    def _mark_main_heap(self) -> None:
        """A core has no labels. The heap of brk() is the first data that begins with a chunk's header.

        It goes on in the mappings that adjoin it, as when NumPy has asked for huge pages for a part.
        """
        end = None
        for index, each in enumerate(self._segments):
            if each.flags & Flags.DATA and (
                each.start == end or (not end and self._has_chunk(each))
            ):
                self._segments[index] = each._replace(flags=Flags.DATA | Flags.MAIN_HEAP)
                end = each.end

    def _has_chunk(self, segment: Segment) -> bool:
        previous_size, size = struct.unpack("<2Q", self._read(segment.start, 16).ljust(16, b"\0"))
        return bool(not previous_size and size & 15 == 1 and size > 32)

    def _read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            at = address + len(data)
            index = bisect_right(self._segments, at, key=lambda each: each.start)
            each = self._segments[index - 1] if index else None
            wanted = min(size - len(data), each.end - at) if each else 0
            part = each and _read_file(each.descriptor, each.offset + at - each.start, wanted)
            if not part:
                break
            data += part
        return data


def _is_range(start: int, end: int) -> bool:
    return 0 <= start < end <= _ADDRESS_LIMIT and not (start | end) % _PAGE_BYTES


def _read_file(descriptor: int, offset: int, size: int) -> bytes:
    with suppress(OSError, OverflowError):
        return os.pread(descriptor, max(size, 0), offset)
    return b""


def _notes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the content of each note that the kernel's format calls "CORE"."""
    at = 0
    while at + 12 <= len(data):
        name_size, size, kind = struct.unpack_from("<3I", data, at)
        if not name_size:
            return
        start = at + 12 + (name_size + 3) // 4 * 4
        if data.startswith(b"CORE", at + 12):
            yield kind, data[start : start + size]
        at = start + (size + 3) // 4 * 4


def _mapped_files(note: bytes) -> list[_MappedFile]:
    count, page_bytes = struct.unpack_from("<2Q", note)
    if count > _MOST_MAPPINGS:
        raise ValueError
    names_at = 16 + 24 * count
    ranges = struct.iter_unpack("<3Q", note[16:names_at])
    names = note[names_at:].split(b"\0", count)[:count]
    paths = (os.fsdecode(name).removesuffix(" (deleted)") for name in names)
    return [
        _MappedFile(start, end, min(pages * page_bytes, _ADDRESS_LIMIT), path)
        for (start, end, pages), path in zip(ranges, paths, strict=True)
    ]
