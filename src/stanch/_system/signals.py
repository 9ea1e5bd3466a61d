"""Name signals, and wait for blocked ones. The waiting works only on 64-bit Linux."""

import ctypes
import signal
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

_SignalSet, _TimeSpec, _SignalInfo = ctypes.c_uint64 * 16, ctypes.c_int64 * 2, ctypes.c_int32 * 32


class Received(NamedTuple):
    number: int
    sender: int


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def await_signal(numbers: Collection[int], seconds: float) -> Received | None:
    """Wait for one of these blocked signals.

    Returns None after `seconds`, or sooner if this process is stopped and continued. In the second
    case Python's `signal.sigtimedwait` returns uninitialised memory, which is why libc is called.
    """
    mask = _SignalSet(sum(1 << number - 1 for number in numbers))
    timeout = _TimeSpec(*divmod(int(max(seconds, 0) * 1e9), 10**9))
    info = _SignalInfo()
    number = _libc().sigtimedwait(mask, info, timeout)
    return Received(number, sender=info[4]) if number > 0 else None


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
