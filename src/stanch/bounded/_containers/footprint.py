"""Estimate the memory that an object keeps alive.

Objects that it shares with others are counted in full. Memory that a C library holds is counted
only if the object's type reports it to `sys.getsizeof`.
"""

import asyncio
import gc
import logging
import sys
import threading
import types

from .._db.database import Database
from .leased_cache import LeasedCache

# The walk stops at these types, because each of them leads to most of the process.
_SHARED = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.FrameType,
    logging.Logger,
    threading.Thread,
    asyncio.AbstractEventLoop,
    Database,
    LeasedCache,
)


def footprint(root: object) -> int:
    seen = {id(root): root}  # the objects are kept so that their ids are not used again
    pending, size_bytes = [root], 0
    while pending:
        each = pending.pop()
        try:
            size_bytes += sys.getsizeof(each)
        except Exception:
            size_bytes += object.__sizeof__(each)
        parts = gc.get_referents(each)
        if type(each) is dict:  # get_referents omits the keys when all are strings
            parts += list(each)
        for part in parts:
            # Avoid isinstance, which reads `__class__` and so would make a lazy proxy load.
            if id(part) not in seen and not issubclass(type(part), _SHARED):
                seen[id(part)] = part
                pending.append(part)
    return size_bytes
