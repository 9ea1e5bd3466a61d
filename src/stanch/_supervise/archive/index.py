"""List the folders that `supervise --out` keeps, and find those that matter most."""

import fcntl
import os
import re
from pathlib import Path

from ..._model.errors import RecordingError
from ..._model.recording import DESCRIPTION_FILE, read_stored
from .ending import ENDING_FILE, read_ending

UNFINISHED_FILE = "unfinished"
"""Marks a folder that has no ending yet. It holds a token that identifies the supervisor."""

_LARGEST_TOKEN_BYTES = 64


def numbered_folders(root: Path) -> dict[int, Path]:
    return {
        int(each.name): each for each in root.iterdir() if re.fullmatch(r"[0-9]{4,}", each.name)
    }


def folder_to_report(root: Path) -> Path | None:
    """Choose the folder under `root` for `stanch report`. None if `root` is not a supervisor's.

    This is the last instance that reached a limit, or that was working when its supervisor was
    killed. The newest instance is only the fallback, since it may have been young or idle.
    """
    if os.path.lexists(root / DESCRIPTION_FILE):
        return None
    try:
        folders = [each for _, each in sorted(numbered_folders(root).items(), reverse=True)]
    except OSError:
        return None
    recorded = [each for each in folders if os.path.exists(each / DESCRIPTION_FILE)]
    killed = last_killed(recorded[::-1])
    return max(recorded, key=lambda each: each == killed or reached_a_limit(each), default=None)


def reached_a_limit(folder: Path) -> bool:
    ending = read_ending(folder)
    return ending is not None and ending.reached_a_limit


def last_killed(folders: list[Path]) -> Path | None:
    """Find the oldest folder left unfinished by the supervisor that was killed most recently.

    `folders` is in order of age, oldest first. A younger folder of the same supervisor belongs to a
    replacement that had only just started.
    """
    left = {each: token for each in folders if (token := abandoned_by(each))}
    last_token = next(reversed(left.values()), None)
    return next((each for each, token in left.items() if token == last_token), None)


def abandoned_by(folder: Path) -> bytes | None:
    """Return the token of the supervisor that died before it finished this folder, if one did.

    A live supervisor holds a lock on the recording. On a file system without locks we cannot tell,
    so no folder counts as abandoned there.
    """
    try:
        token = read_stored(folder / UNFINISHED_FILE, _LARGEST_TOKEN_BYTES)
        with open(os.open(folder / DESCRIPTION_FILE, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, RecordingError):
        return None
    return None if os.path.exists(folder / ENDING_FILE) else token
