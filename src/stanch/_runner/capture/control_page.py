"""The launcher's side of the control page. _native/probe/control.h explains it and has the same layout."""

import ctypes
import mmap

TEXT_BYTES = 3072


class Control(ctypes.Structure):
    __slots__ = ()  # so that assigning to a misspelt field raises

    requested: int
    call_goal: int
    watchdog_seconds: int
    niceness: int
    permit_until_ns: int
    in_place: int
    allowed_bytes: int
    known_filters: int
    seen_filters: int
    beats: int
    draining: int
    probe_off: int
    attached: int
    units: int
    waiting_ns: int
    started: int
    finished: int
    outcome: int
    was_in_place: int
    pause_ns: int
    capture_ns: int
    capture_cpu_ns: int
    capture_bytes: int
    reached_bytes: int
    idle_ns: int
    thread_error: int
    imports: int
    ready: int
    busy: int
    marked_units: int
    requests: int
    tasks: int
    runs: int
    message: bytes
    folder: bytes

    @property
    def fields(self) -> list[str]:
        return self.message.decode(errors="replace").split("\x1f")


Control._fields_ = [
    (name, ctypes.c_char * TEXT_BYTES if kind is bytes else ctypes.c_int64)
    for name, kind in Control.__annotations__.items()
]


def open_control() -> tuple[Control, int]:
    """Make a zeroed page. Return it, and the descriptor from which a child can map it."""
    from ..._native import _core  # imported late, because some installations lack the C core

    descriptor = _core.new_page()
    return map_control(descriptor), descriptor


def map_control(descriptor: int) -> Control:
    return Control.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(Control)))
