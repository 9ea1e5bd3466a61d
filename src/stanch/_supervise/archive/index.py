"""Find one's way among the folders that `supervise --out` keeps."""

import fcntl
import os
import re
from pathlib import Path

from ..._model.errors import RecordingError
from ..._model.recording import DESCRIPTION_FILE, read_stored
from .ending import ENDING_FILE, read_ending

UNFINISHED_FILE = "unfinished"
"""It is in a copy's folder until that has an ending, and holds a token that names the supervisor."""

_LARGEST_TOKEN_BYTES = 64


def numbered_folders(root: Path) -> dict[int, Path]:
    return {
        int(each.name): each for each in root.iterdir() if re.fullmatch(r"[0-9]{4,}", each.name)
    }


def folder_to_report(root: Path) -> Path | None:
    """The last copy that reached a limit, or that was at work when its supervisor was killed.

    The very last may have been young or idle. None where `root` is no such folder.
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
    """Of folders in order, the oldest that the last supervisor to be killed left unfinished.

    If it left a younger one too, that is a replacement which had only just started.
    """
    left = {each: token for each in folders if (token := abandoned_by(each))}
    last_token = next(reversed(left.values()), None)
    return next((each for each, token in left.items() if token == last_token), None)


def abandoned_by(folder: Path) -> bytes | None:
    """The token of the supervisor that died before it could finish this folder, if one did.

    A supervisor that lives holds a lock on the recording. On a file system without locks we cannot
    tell, so no folder counts as abandoned there.
    """
    try:
        token = read_stored(folder / UNFINISHED_FILE, _LARGEST_TOKEN_BYTES)
        with open(os.open(folder / DESCRIPTION_FILE, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, RecordingError):
        return None
    return None if os.path.exists(folder / ENDING_FILE) else token
