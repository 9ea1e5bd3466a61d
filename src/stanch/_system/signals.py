"""Name signals, and wait for blocked ones. The waiting works only on 64-bit Linux."""

import ctypes
import signal
from collections.abc import Collection
from typing import NamedTuple


class Received(NamedTuple):
    number: int
    sender: int


def await_signal(numbers: Collection[int], seconds: float) -> Received | None:
    """Wait for one of these blocked signals.

    Returns None after `seconds`, or sooner if this process is stopped and continued. In the second
    case Python's `signal.sigtimedwait` returns uninitialised memory, which is why libc is called.
    """
    mask = (ctypes.c_uint64 * 16)(sum(1 << number - 1 for number in numbers))
    timeout = (ctypes.c_int64 * 2)(*divmod(int(max(seconds, 0) * 1e9), 10**9))
    info = (ctypes.c_int32 * 32)()
    number = ctypes.CDLL(None).sigtimedwait(mask, info, timeout)
    return Received(number, sender=info[4]) if number > 0 else None


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
