"""The code that `stanch attach --inject` sends, as text, for a running program's main thread to execute.

The main thread may be anywhere: in an event loop that forbids blocking calls, or holding an import
lock. So it only starts a thread, and that thread loads the probe. The thread inherits the main
thread's signal mask, which the C core takes for the program's usual one.

Nothing here may raise, because under gdb Python would treat the exception as the program's.
"""

import _imp
import _thread
import posix  # libraries replace the functions of `os`, but not these

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BEGAN, LOADED, FAILED = "began", "loaded", "failed"


def begin(boot_file: str, address: str, progress_file: str) -> None:
    try:
        _real_threads().start_new_thread(_load, (boot_file, address, progress_file))
    except Exception as error:
        _report_step(progress_file, FAILED, error)


def _real_threads() -> "Any":
    """Return `_thread`, or a fresh copy of it if gevent or eventlet has replaced its functions."""
    if isinstance(_thread.start_new_thread, type(len)):
        return _thread
    spec: Any = _thread.__spec__
    module = _imp.create_builtin(spec)
    _imp.exec_builtin(module)
    return module


def _load(boot_file: str, address: str, progress_file: str) -> None:
    if not _report_step(progress_file, BEGAN):
        return
    try:
        boot: dict[str, Any] = {"__name__": "stanch", "__file__": boot_file}
        with open(boot_file, "rb") as file:
            exec(compile(file.read(), boot_file, "exec"), boot)
        boot["connect"](address)
    except Exception as error:
        _report_step(progress_file, FAILED, error)
    else:
        _report_step(progress_file, LOADED)


def _report_step(progress_file: str, step: str, error: Exception | None = None) -> bool:
    """Append `step` to the file. Return False if the file is gone, which means that stanch gave up."""
    try:
        cause = " ".join(f"{type(error).__name__}: {error}".split()) if error else ""
        flags = posix.O_WRONLY | posix.O_APPEND | posix.O_NOFOLLOW | posix.O_NONBLOCK
        descriptor = posix.open(progress_file, flags)
        try:
            posix.write(descriptor, f"{step} {cause[:300]}\n".encode(errors="replace"))
        finally:
            posix.close(descriptor)
    except Exception as failure:
        return not isinstance(failure, FileNotFoundError)
    return True
