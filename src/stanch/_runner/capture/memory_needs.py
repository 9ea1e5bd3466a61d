"""Decide how a capture fits into the memory that is left. Pure functions.

A capture that is a copy keeps the old version of every page that the program then writes or frees,
so it can cost as much as the whole program. Where that does not fit, the capture works in place: it
pauses the program, copies nothing, and needs only its own tables.
"""

from typing import NamedTuple

from ..._system.memory import Allowance

_MIB = 1 << 20

# A copy gets this much for its tables, or more if the last capture needed more.
_TABLE_SHARE = 0.2
_TABLE_BASE_BYTES = 16 * _MIB
_PAGE_TABLE_SHARE = 1 / 256

# This much must be left for the program's own growth, even if a copy costs all that it can.
_SPARE_SHARE = 1 / 8
_SPARE_BYTES = (64 * _MIB, 256 * _MIB)

_SLACK_BYTES = 2 * _MIB
_HIGHEST_FLOOR = 1024 * _MIB


class Permit(NamedTuple):
    in_place: bool
    table_bytes: int
    """The capture ends itself if its tables take more."""
    cost_bytes: int
    """The most that the capture can take in all."""
    floor_bytes: int
    """Less free memory than this means that something else grows, and the capture is called off."""


def permit_to_copy(memory: Allowance, resident: int, needed: int) -> Permit | None:
    """`needed` is what the tables of this process's last capture took."""
    pages = round(resident * (1 + _PAGE_TABLE_SHARE))
    tables = round(max(resident * _TABLE_SHARE, needed * 1.5)) + _TABLE_BASE_BYTES
    spare = memory.free_bytes - pages - tables
    least, most = _SPARE_BYTES
    if spare < min(max(memory.limit_bytes * _SPARE_SHARE, least), most):
        return None
    tables += min(spare // 4, resident)
    return Permit(False, tables, pages + tables, min(spare // 2, _HIGHEST_FLOOR))


def permit_in_place(memory: Allowance, needed: int) -> Permit | None:
    """The paused program takes nothing meanwhile, but its neighbours and its native threads may."""
    tables = memory.free_bytes * 3 // 4
    if memory.free_bytes < room_in_place(needed):
        return None
    return Permit(True, tables, tables, min((memory.free_bytes - tables) * 3 // 4, _HIGHEST_FLOOR))


def room_in_place(needed: int) -> int:
    """The free memory below which it is not worth pausing the program to try."""
    return (needed + _SLACK_BYTES) * 4 // 3
