"""The launcher's side of the control page. _native/probe/control.h explains it and has the same layout."""

import ctypes
import mmap
from enum import IntEnum
from typing import Any

from ..._model.peak_record import RECORD_BYTES, whole_text

TEXT_BYTES = 3072

_ORIGIN_BYTES = 6120
_ORIGINS = 16
_READ_ATTEMPTS = 4


class OriginKind(IntEnum):
    CHILD = 1
    FILE = 2


class Origin(ctypes.Structure):
    kind: int
    first_ns: int
    last_ns: int
    text: bytes

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("kind", "first_ns", "last_ns")),
        ("text", ctypes.c_char * _ORIGIN_BYTES),
    )

    def whole_text(self) -> str | None:
        first_ns, text = self.first_ns, whole_text(self.text)
        return text if self.last_ns and self.first_ns == first_ns else None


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
    look: int
    sample_rate: int
    is_calm: int
    step_bytes: int
    recorded_bytes: int
    record_floor_bytes: int
    save_above_bytes: int
    ring_above_bytes: int
    launcher_pid: int
    ring_until_ns: int
    run_began_ns: int
    calm_ns: int
    calm_live_bytes: int
    calm_resident_bytes: int
    room_bytes: int
    refusals_read: int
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
    live_bytes: int
    record_serial: int
    refusals: int
    need_bytes: int
    recorded_need_bytes: int
    has_exited: int
    most_resident_bytes: int
    message: bytes
    folder: bytes
    rise_path: bytes
    even_record: bytes
    odd_record: bytes
    refusal: bytes
    origins: "ctypes.Array[Origin]"

    @property
    def fields(self) -> list[str]:
        return self.message.decode(errors="replace").split("\x1f")

    def latest_record(self) -> str | None:
        """The probe may begin to overwrite a record while it is read, so check that it has not."""
        for _ in range(_READ_ATTEMPTS):
            serial = self.record_serial
            data = self.odd_record if serial % 2 else self.even_record
            if self.record_serial == serial:
                return whole_text(data)
        return None

    def refusal_record(self) -> str | None:
        return whole_text(self.refusal)


_SPECIAL_TYPES: dict[str, Any] = {
    **dict.fromkeys(("even_record", "odd_record", "refusal"), ctypes.c_char * RECORD_BYTES),
    "origins": Origin * _ORIGINS,
}
Control._fields_ = [
    (
        name,
        _SPECIAL_TYPES.get(name, ctypes.c_char * TEXT_BYTES if kind is bytes else ctypes.c_int64),
    )
    for name, kind in Control.__annotations__.items()
]


def open_control() -> tuple[Control, int]:
    """Make a zeroed page. Return it, and the descriptor from which a child can map it."""
    from ..._native import _core  # imported late, because some installations lack the C core

    descriptor = _core.new_page()
    return map_control(descriptor), descriptor


def map_control(descriptor: int) -> Control:
    return Control.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(Control)))
