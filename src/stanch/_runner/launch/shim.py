"""Find the library that is preloaded in front of libc."""

import os
import re
from functools import cache
from importlib.util import find_spec

from ..._system.this_process import descriptor_path


@cache
def shim_path() -> str:
    """Return a path of the shim that works in LD_PRELOAD while this process lives, or "" if not built."""
    spec = find_spec("stanch._native._shim")
    path = (spec and spec.origin) or ""
    if re.search(r"[\s:$]", path):  # LD_PRELOAD has no way to quote these
        return descriptor_path(os.open(path, os.O_RDONLY))
    return path
