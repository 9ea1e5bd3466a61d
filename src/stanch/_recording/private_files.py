"""Write output files. Recordings and reports are readable only by their owner."""

import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO

from .._model.errors import StanchError, UsageError
from .._system.this_process import descriptors_behind as descriptors_behind
from .._system.this_process import may_name_descriptor


def check_writable(path: Path, option: str) -> None:
    """Raise UsageError now, rather than after a long run, if `path` cannot be written."""
    if path.is_dir():
        raise UsageError(f"{option} {path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise UsageError(
            f"{option} {path}: the folder {path.parent} does not exist. Create it first."
        )
    if not os.access(path if _is_special(path) else path.parent, os.W_OK):
        raise UsageError(f"{option} {path}: no permission to write there. Choose another place.")


def _is_special(path: Path) -> bool:
    """Whether `path` is a device, a pipe or an open descriptor, which a rename must not replace."""
    return may_name_descriptor(path) or (path.exists() and not stat.S_ISREG(path.stat().st_mode))


def copy_private(source: BinaryIO, target: Path) -> None:
    with open(target, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        shutil.copyfileobj(source, file)


def append_lines(path: Path, text: str) -> None:
    """Append to a file that other programs add to as well, ending their last line if need be."""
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
    """Replace a file in one step, so that no reader sees a part. A device or pipe is appended to."""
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
