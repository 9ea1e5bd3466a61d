"""Wait for a blocked signal. 64-bit Linux only."""

import ctypes
from collections.abc import Collection
from typing import NamedTuple


class Received(NamedTuple):
    number: int
    sender: int


def await_signal(numbers: Collection[int], seconds: float) -> Received | None:
    """None after `seconds`, or sooner if the process is stopped and continued.

    In that case `signal.sigtimedwait` returns uninitialised memory as if it were a signal.
    """
    mask = (ctypes.c_uint64 * 16)(sum(1 << number - 1 for number in numbers))
    timeout = (ctypes.c_int64 * 2)(*divmod(int(max(seconds, 0) * 1e9), 10**9))
    info = (ctypes.c_int32 * 32)()
    number = ctypes.CDLL(None).sigtimedwait(mask, info, timeout)
    return Received(number, sender=info[4]) if number > 0 else None
