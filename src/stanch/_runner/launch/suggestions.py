"""Guess which file or function a mistyped name was meant to be."""

import difflib
import os


def suggest_file(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        scripts = [each for each in os.listdir(folder or ".") if each.lower().endswith(".py")]
    except OSError:
        return ""
    close = closest_name(name, scripts)
    return f" Did you mean {os.path.join(folder, close)}?" if close else ""


def closest_name(word: str, options: list[str]) -> str | None:
    folded = {option.lower(): option for option in options}
    matches = difflib.get_close_matches(word.lower(), folded, n=1, cutoff=0.7)
    return folded[matches[0]] if matches else None
