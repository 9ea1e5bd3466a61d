from collections.abc import Callable
from typing import Any

def prepare(
    own: bytes, libraries: bytes, read_torch_counters: Callable[[Any], tuple[int, int]], /
) -> None:
    """Inspect the interpreter and set up the samplers. Call this first; later calls do nothing.

    `own` and `libraries` list the path prefixes, each ending in NUL, of the user's code and of other
    code. Once CUDA has started, `read_torch_counters(torch.cuda)` is called before each capture.
    """

def map_control(descriptor: int, /) -> None:
    """Map a launcher's control page from a descriptor, which the caller may then close."""

def announce(address: str, message: bytes, /) -> None:
    """Send a new control page, with `message` in it, to the launcher at an abstract socket."""

def new_page() -> int:
    """Make a zeroed control page and return its descriptor, for a probe and a launcher to map."""

def switch_off() -> None:
    """Set `probe_off` on the control page, which ends captures and a check's calls."""

def is_watched() -> bool:
    """Whether the probe is connected to a launcher and has not been switched off."""

def has_new_filter() -> bool:
    """Whether this thread has come under an unknown seccomp filter since the probe was started."""

def sample(per_second: float, /) -> None:
    """Take about this many samples per second of CPU time. Zero switches the samplers off.

    The samplers must be off before the interpreter shuts down.
    """

def start_ticker() -> None:
    """Start the thread that takes the checkpoints that the launcher asks for."""

def start_ticker_soon() -> None:
    """Start the probe's thread a moment later, at an allocation or the end of a unit."""

def stop_ticker() -> None:
    """End the probe's thread. Must be called before the interpreter shuts down."""

def suspend_ticker() -> None:
    """End the probe's thread until just after the coming fork, and take a checkpoint if one is due."""

def resume_ticker() -> None:
    """Start the probe's thread again at once, in a parent whose `os.fork()` has returned."""

def enter_unit(kind: int, handler: object, /) -> object:
    """Note a unit as in flight, for the records of peaks, until the returned ticket is freed.

    `handler` is the unit's function, an ASGI scope that will have it as its "endpoint", or None.
    """

def end_unit(kind: int = 0, /) -> None:
    """Count one unit, and take a checkpoint if one is due.

    Kind 0 is a `stanch.unit()` block. Once one has ended, units of other kinds no longer count.
    """

def note_import() -> None:
    """Count an import that has just ended, unless the size of `sys.modules` is unchanged."""

def mark_ready() -> None:
    """Tell the launcher that a server accepts connections, or that a check's target is imported."""

def set_busy(requests: int, /) -> None:
    """Tell the supervisor how many requests this process has in flight."""

def is_draining() -> bool:
    """Whether the supervisor is replacing this process."""

def environment() -> list[bytes]:
    """Return the entries of the C library's `environ`, which may differ from `os.environ`."""

def set_environment(entries: list[bytes], /) -> None:
    """Replace the C library's `environ`, in a forked child that is about to exec."""

def intercept(
    function: Callable[..., Any],
    rewrite: Callable[[tuple[Any, ...]], tuple[Any, ...] | None] | None,
    /,
) -> None:
    """Pass the positional arguments of each call of a built-in to `rewrite`, or stop if that is None.

    If `rewrite` returns a tuple of the same length, the built-in uses it instead. At most four
    built-ins can be intercepted.
    """

def next_call(done: int, /) -> bool:
    """Report `done` calls, and take checkpoints until the next call is due. False means stop."""

def set_message(message: bytes, /) -> None:
    """Leave a message for the launcher, in place of the last one."""
