from collections.abc import Callable
from typing import Any

def attach(
    control: int,
    folder: bytes,
    own: bytes,
    libraries: bytes,
    read_torch_counters: Callable[[Any], tuple[int, int]],
    /,
) -> None:
    """Map the launcher's control page from a descriptor, which the caller may then close.

    Checkpoints go into `folder`. `own` and `libraries` are NUL-terminated path prefixes that say
    which code is the user's. `read_torch_counters` is given `torch.cuda` before each capture, once
    the program has started CUDA.
    """

def die_with_parent() -> None:
    """Have the kernel kill this process when the launcher dies."""

def sample(per_second: float, /) -> None:
    """Sample allocations at up to this many a second. Zero switches the samplers off.

    They must be off before the interpreter shuts down.
    """

def start_ticker() -> None:
    """Start the thread that takes the checkpoints that the launcher asks for."""

def stop_ticker() -> None:
    """End that thread. Must be called before the interpreter shuts down."""

def suspend_ticker() -> None:
    """End that thread until just after the fork that is about to happen.

    Takes a checkpoint in its stead if one is due.
    """

def end_unit() -> None:
    """Count one unit, and take a checkpoint if one is due."""

def next_call(done: int, /) -> bool:
    """Report `done` calls, take any checkpoint due, and wait to hear whether to make another."""

def tell(message: bytes, /) -> None:
    """Leave a message for the launcher, in place of the last one."""
