"""Write files that only their owner can read, and that are whole or absent."""

import os
import re
import stat
import tempfile
from pathlib import Path

from .._model.errors import StanchError, UsageError


def check_writable(path: Path, option: str) -> None:
    """Refuse now, rather than after a long run."""
    if path.is_dir():
        raise UsageError(f"{option} {path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise UsageError(
            f"{option} {path}: the folder {path.parent} does not exist. Create it first."
        )
    if not os.access(path if _is_special(path) else path.parent, os.W_OK):
        raise UsageError(f"{option} {path}: no permission to write there. Choose another place.")


def _is_special(path: Path) -> bool:
    """A device, a pipe or one of our own descriptors, which a rename would replace."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/"))
    return is_descriptor or (path.exists() and not stat.S_ISREG(path.stat().st_mode))


def descriptors_behind(path: Path | None) -> list[int]:
    """The descriptor of ours that a path such as /dev/stdout or /dev/fd/63 stands for, if any."""
    name = os.path.abspath(path).replace("/dev/stdout", "/dev/fd/1") if path else ""
    return [int(number) for number in re.findall(r"^/(?:dev|proc/self)/fd/(\d+)$", name)]


def append_lines(path: Path, text: str) -> None:
    """For a file that others add to as well, and may have left in the middle of a line."""
    try:
        with path.open("ab") as file:
            if path.is_file() and path.stat().st_size and not _ends_with_newline(path):
                file.write(b"\n")
            file.write(text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise StanchError(f"Could not write {path}: {error.strerror}.") from None


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"


def write_private(path: Path, text: str | bytes) -> None:
    data = text if isinstance(text, bytes) else text.encode("utf-8", "backslashreplace")
    try:
        if _is_special(path):
            with path.open("ab") as file:
                file.write(data)
            return
        target = path.resolve()
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".stanch-")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
            os.replace(temporary, target)
        except BaseException:
            os.unlink(temporary)
            raise
    except OSError as error:
        raise StanchError(
            f"Could not write {path}: {error.strerror}. Free some space, or choose another place."
        ) from None
