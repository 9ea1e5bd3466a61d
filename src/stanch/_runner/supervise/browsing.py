"""Find one's way among the folders that `supervise --out` keeps."""

import os
import re
from pathlib import Path

from ..._model.recording import DESCRIPTION_FILE
from .ending import read_ending


def numbered_folders(root: Path) -> dict[int, Path]:
    return {
        int(each.name): each for each in root.iterdir() if re.fullmatch(r"[0-9]{4,}", each.name)
    }


def telling_copy(root: Path) -> Path | None:
    """The last copy that reached a limit, since the very last may have been young or idle.

    None where `root` is no such folder.
    """
    if os.path.lexists(root / DESCRIPTION_FILE):
        return None
    try:
        folders = [each for _, each in sorted(numbered_folders(root).items(), reverse=True)]
    except OSError:
        return None
    copies = [each for each in folders if os.path.exists(each / DESCRIPTION_FILE)]
    return max(copies, key=reached_a_limit, default=None)


def reached_a_limit(folder: Path) -> bool:
    ending = read_ending(folder)
    return ending is not None and ending.reached_a_limit
