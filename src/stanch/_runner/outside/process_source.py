"""A running process as a source. It is read through /proc, and is never stopped or signalled."""

import os
from contextlib import suppress

from ..._system.mappings import (
    Mapping,
    open_memory,
    open_page_map,
    owner_of,
    read_mappings,
)
from ..._system.memory import resident_bytes
from ..._system.this_process import ptrace_scope
from .source import EndedError, Flags, Segment, Source, UnreadableError
from .symbols import find_symbols

_ADDRESS_LIMIT = 1 << 62


class ProcessSource(Source):
    """Raises UnreadableError if the process is no Python that stanch may and can read."""

    def __init__(self, pid: int) -> None:
        super().__init__(f"Process {pid}")
        self.pid = pid
        try:
            self.memory_descriptor = open_memory(pid)
        except PermissionError:
            raise UnreadableError(_missing_right(pid)) from None
        except OSError:
            raise EndedError(f"Process {pid} has ended.") from None
        self.pagemap_descriptor = open_page_map(pid)
        self.descriptors += (e for e in (self.memory_descriptor, self.pagemap_descriptor) if e >= 0)
        try:
            self.symbols = find_symbols(self._read, self._loaded_files(), self.name)
        except BaseException:
            self.close()
            raise

    def segments(self) -> list[Segment]:
        return [Segment(e.start, e.end, 0, -1, _flags(e)) for e in self._mappings()]

    def resident_bytes(self) -> int:
        return resident_bytes(self.pid) or 0

    def _mappings(self) -> list[Mapping]:
        if mappings := read_mappings(self.pid):
            return mappings
        raise EndedError(f"Process {self.pid} has ended.")

    def _loaded_files(self) -> list[tuple[int, str]]:
        mappings = [each for each in self._mappings() if not _flags(each)]
        with_code = {each.name for each in mappings if "x" in each.mode}
        return [(e.start, e.name) for e in mappings if not e.offset and e.name in with_code]

    def _read(self, address: int, size: int) -> bytes:
        if 0 <= address < _ADDRESS_LIMIT:
            with suppress(OSError):
                return os.pread(self.memory_descriptor, size, address)
        return b""


def _flags(mapping: Mapping) -> int:
    is_device = mapping.name.startswith("/dev/") and not mapping.name.startswith("/dev/shm/")
    if mapping.mode[0] != "r" or mapping.mode[3] == "s" or is_device:
        return Flags.OFF_LIMITS
    if mapping.mode[1] != "w" or mapping.name.startswith("/"):
        return 0
    return Flags.DATA | (Flags.MAIN_HEAP if mapping.name == "[heap]" else 0)


def _missing_right(pid: int) -> str:
    cannot = f"Reading the memory of process {pid} is not allowed"
    capability = (
        "In a container, root needs CAP_SYS_PTRACE: use docker exec --privileged, or kubectl debug "
        "with --profile=general."
    )
    scope = ptrace_scope()
    if scope == 3:
        return (
            f"{cannot}: kernel.yama.ptrace_scope is 3, which forbids that until the next boot. "
            "Restart the program under stanch run."
        )
    if os.geteuid() == 0:
        return f"{cannot}: it takes the right to ptrace. {capability}"
    with suppress(OSError):
        if owner_of(pid) != os.geteuid():
            return (
                f"{cannot}: the process is another user's, or is closed to inspection. Run stanch as that "
                f"user or with sudo. {capability}"
            )
    if scope:
        return (
            f"{cannot}: kernel.yama.ptrace_scope is {scope}, so that takes CAP_SYS_PTRACE. Run stanch "
            "with sudo, or set sysctl kernel.yama.ptrace_scope=0."
        )
    return f"{cannot}: it takes the right to ptrace. Run stanch with sudo. {capability}"
