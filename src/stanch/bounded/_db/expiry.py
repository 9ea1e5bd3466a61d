"""Delete what has outlived its TTL a little at a time, so that no one need run a pruning job."""

import math
import time
import weakref

from .database import Database, TableGroup

_PERIOD_SECONDS = 60
_due: weakref.WeakKeyDictionary[Database, dict[str, float]] = weakref.WeakKeyDictionary()


def expire_some(database: Database, group: TableGroup, at_least_every: float = math.inf) -> None:
    """Call with each write. Deletes a batch once a minute, or every time while more remain."""
    due = _due.setdefault(database, {})
    if (expire := group.expire) is None or time.monotonic() < due.get(group.name, 0):
        return
    due[group.name] = time.monotonic() + min(at_least_every, _PERIOD_SECONDS)
    if database.write(lambda transaction: expire(transaction, transaction.now())):
        due[group.name] = 0
