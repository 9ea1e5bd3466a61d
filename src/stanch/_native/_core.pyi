from collections.abc import Callable
from typing import Any

def prepare(
    own: bytes, libraries: bytes, read_torch_counters: Callable[[Any], tuple[int, int]], /
) -> None:
    """Get to know the interpreter. This comes first, and only its first call counts.

    `own` and `libraries` are NUL-terminated path prefixes that say which code is the user's.
    `read_torch_counters` is given `torch.cuda` before each capture, once the program has started
    CUDA.
    """

def map_control(control: int, /) -> None:
    """Map a launcher's control page from a descriptor, which the caller may then close."""

def announce(address: str, message: bytes, /) -> None:
    """Send a new control page, with `message` in it, to the launcher at an abstract socket."""

def new_page() -> int:
    """The descriptor of a zeroed control page, for `map_control` and a launcher to share."""

def switch_off() -> None:
    """Do as if the launcher had said so."""

def is_watched() -> bool:
    """Whether there is a launcher, and it has not told the probe to stand down."""

def has_new_filter() -> bool:
    """Whether this thread has come under an unknown seccomp filter since the probe was started."""

def sample(per_second: float, /) -> None:
    """Sample allocations at up to this many a second. Zero switches the samplers off.

    They must be off before the interpreter shuts down.
    """

def start_ticker() -> None:
    """Start the thread that takes the checkpoints that the launcher asks for."""

def start_ticker_soon() -> None:
    """The same in a new child, once it has lived and allocated for a moment."""

def stop_ticker() -> None:
    """End that thread. Must be called before the interpreter shuts down."""

def suspend_ticker() -> None:
    """End that thread until just after the fork that is about to happen.

    Takes a checkpoint in its stead if one is due.
    """

def end_unit(kind: int = 0, /) -> None:
    """Count one unit, and take a checkpoint if one is due.

    Once the program has marked a unit itself, which is kind 0, the other kinds no longer count.
    """

def note_import() -> None:
    """An import has ended. Count it, unless it added no module."""

def mark_ready() -> None:
    """Tell the supervisor that this process accepts connections."""

def set_busy(requests: int, /) -> None:
    """Tell the supervisor how many requests this process has in hand."""

def is_draining() -> bool:
    """Whether the supervisor is replacing this process."""

def environment() -> list[bytes]:
    """The C library's `environ`."""

def set_environment(entries: list[bytes], /) -> None:
    """Replace the C library's `environ`, in a forked child that is about to exec."""

def intercept(
    function: Callable[..., Any],
    rewrite: Callable[[tuple[Any, ...]], tuple[Any, ...] | None] | None,
    /,
) -> None:
    """Have a built-in give its positional arguments to `rewrite` first. None puts an end to that.

    If `rewrite` returns as many others, the built-in uses those. There is room for four built-ins.
    """

def next_call(done: int, /) -> bool:
    """Report `done` calls, take any checkpoint due, and wait to hear whether to make another."""

def set_message(message: bytes, /) -> None:
    """Leave a message for the launcher, in place of the last one."""
