"""Decide how a capture fits into the memory that is left. Pure functions.

A capture that is a copy keeps the old version of every page that the program then writes or frees,
so it can cost as much as the whole program. Where that does not fit, the capture works in place: it
pauses the program, copies nothing, and needs only its own tables.
"""

from typing import NamedTuple

from ..._system.memory import Allowance

_MIB = 1 << 20

# A copy's tables get this share of the program's size plus the base. They get more if the last
# capture's tables needed more.
_TABLE_SHARE = 0.2
_TABLE_BASE_BYTES = 16 * _MIB
_PAGE_TABLE_SHARE = 1 / 256

# Even at its worst, a copy must leave this share of the limit free, clamped between these sizes.
_SPARE_SHARE = 1 / 8
_SPARE_BYTES = (64 * _MIB, 256 * _MIB)

_SLACK_BYTES = 2 * _MIB
_HIGHEST_FLOOR_BYTES = 1024 * _MIB


class Permit(NamedTuple):
    in_place: bool
    table_bytes: int
    """The capture ends itself if its tables take more memory than this."""
    cost_bytes: int
    """The most memory that the capture can take, counting its tables and any copied pages."""
    floor_bytes: int
    """The capture is cancelled if free memory falls below this, since something else is growing."""


def permit_to_copy(memory: Allowance, resident_bytes: int, needed_bytes: int) -> Permit | None:
    """Return the terms for a copy whose tables should take `needed_bytes`, or None if none fits."""
    pages = round(resident_bytes * (1 + _PAGE_TABLE_SHARE))
    tables = round(max(resident_bytes * _TABLE_SHARE, needed_bytes * 1.5)) + _TABLE_BASE_BYTES
    spare = memory.free_bytes - pages - tables
    least, most = _SPARE_BYTES
    if spare < min(max(memory.limit_bytes * _SPARE_SHARE, least), most):
        return None
    tables += min(spare // 4, resident_bytes)
    return Permit(False, tables, pages + tables, min(spare // 2, _HIGHEST_FLOOR_BYTES))


def permit_in_place(memory: Allowance, needed_bytes: int) -> Permit | None:
    """Return the terms for a capture in place, or None if none fits.

    A quarter of the free memory is left for other processes and native threads, which do not pause.
    """
    tables = memory.free_bytes * 3 // 4
    if memory.free_bytes < room_in_place(needed_bytes):
        return None
    floor = min((memory.free_bytes - tables) * 3 // 4, _HIGHEST_FLOOR_BYTES)
    return Permit(True, tables, tables, floor)


def room_in_place(needed_bytes: int) -> int:
    """Return the least free memory with which a capture in place is worth trying."""
    return (needed_bytes + _SLACK_BYTES) * 4 // 3
