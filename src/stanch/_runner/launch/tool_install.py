"""Recognise that stanch runs from a tool's environment, as under uvx, `uv tool` or pipx.

Such an environment holds stanch and none of the project's packages.
"""

import os
import sys
from pathlib import Path

_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")


def is_isolated_tool() -> bool:
    """False also if the user has activated the tool's environment, and so has chosen it."""
    prefix = Path(sys.prefix).resolve()
    if (active := os.environ.get("VIRTUAL_ENV")) and Path(active).resolve() == prefix:
        return False
    return _is_in_uv_cache(prefix) or any((prefix / name).exists() for name in _RECEIPTS)


def remove_tool_from_path() -> None:
    """Undo what uvx did to PATH. With its folder first, `python` would be stanch's own."""
    prefix = Path(sys.prefix).resolve()
    if not is_isolated_tool() or "PATH" not in os.environ:
        return
    entries = os.environ["PATH"].split(os.pathsep)
    for position, entry in enumerate(entries):
        if os.path.isabs(entry) and os.path.realpath(entry) == str(prefix / "bin"):
            os.environ["PATH"] = os.pathsep.join(entries[:position] + entries[position + 1 :])
            return


def _is_in_uv_cache(prefix: Path) -> bool:
    """uvx leaves no receipt, and keeps its environments in CACHE/archive-v0."""
    archive = prefix.parent
    return archive.name.startswith("archive-v") and (archive.parent / "CACHEDIR.TAG").exists()
