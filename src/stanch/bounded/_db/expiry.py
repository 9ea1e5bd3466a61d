"""Delete expired data a little at a time during writes, so that users need no pruning job."""

import math
import time
import weakref

from .database import Database, TableGroup

_PERIOD_SECONDS = 60
_due: weakref.WeakKeyDictionary[Database, dict[str, float]] = weakref.WeakKeyDictionary()


def expire_some(database: Database, group: TableGroup, at_least_every: float = math.inf) -> None:
    """Delete one batch of the group's expired data if that is due. Call this with each write.

    A batch is due once a minute, or every `at_least_every` seconds if that is shorter. After a
    batch that deleted something, the next is due at once.
    """
    due = _due.setdefault(database, {})
    if (expire := group.expire) is None or time.monotonic() < due.get(group.name, 0):
        return
    due[group.name] = time.monotonic() + min(at_least_every, _PERIOD_SECONDS)
    if database.write(lambda transaction: expire(transaction, transaction.now())):
        due[group.name] = 0
