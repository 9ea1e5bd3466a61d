"""Recognise and rebuild the messages of a long conversation without serializing them again.

LangGraph hands over the whole conversation at each step, and asks for all of it at each turn.
This cache holds messages only as immutable bytes, so every reader gets objects of its own, and a
message that was changed in place no longer matches. Its keys are contents and their digests, so
nothing in it can go stale, whatever other processes do to the store.

The bytes come from `marshal`, which is fast and tells 1 from 1.0 and True. They never leave the
process. A message of the user's own class, or one holding anything but plain data, is not cached.
"""

import marshal
import os
import threading
import weakref
from collections import OrderedDict
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from .digest_sequences import Digest

_CLASSES: tuple[type[BaseMessage], ...] = (HumanMessage, AIMessage, ToolMessage, SystemMessage)
_NUMBERS = {cls: number for number, cls in enumerate(_CLASSES)}
_SCALARS = frozenset([str, int, float, bool, bytes, type(None)])
_MARSHAL_VERSION = 2  # In later versions, the bytes also depend on objects' reference counts.
_ENTRY_BYTES = 300  # The cache's two dicts spend about this much on each entry.
_TYPICAL_BYTES = 1024


def freeze(message: Any) -> bytes | None:
    number = _NUMBERS.get(type(message))
    if number is None:
        return None
    try:
        fields = (number, message.__dict__, message.__pydantic_extra__)
        return marshal.dumps(fields, _MARSHAL_VERSION)
    except ValueError:
        return None


def thaw(frozen: bytes) -> BaseMessage:
    number, fields, extra = marshal.loads(frozen)
    cls = _CLASSES[number]
    message: BaseMessage = cls.__new__(cls)
    message.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_extra__": extra,
            "__pydantic_fields_set__": {*fields, *(extra or ())},
            "__pydantic_private__": None,
        }
    )
    return message


def is_freezable(message: BaseMessage) -> bool:
    """Whether the message survives `freeze` and `thaw`. An array, say, would come back as bytes."""
    pending: list[Any] = [message.__dict__, message.__pydantic_extra__]
    for value in pending:
        if type(value) is dict:
            pending += [*value, *value.values()]
        elif type(value) is list:
            pending += value
        elif type(value) not in _SCALARS:
            return False
    return True


class MessageCache:
    """Maps frozen messages to digests and back, within `max_bytes`. Look-ups need no lock."""

    def __init__(self, max_bytes: int) -> None:
        self.maxsize = max_bytes // _TYPICAL_BYTES  # A heap capture reads this as the item limit.
        self._max_bytes = max_bytes
        self.reset()
        _caches.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._bytes = 0
        self._digests: OrderedDict[bytes, Digest] = OrderedDict()
        self._loaded: dict[Digest, bytes] = {}

    def digest_of(self, frozen: bytes) -> Digest | None:
        return self._digests.get(frozen)

    def loaded(self, digest: Digest) -> bytes | None:
        return self._loaded.get(digest)

    def add(self, frozen: bytes, digest: Digest, *, was_loaded: bool) -> None:
        """Remember a message's digest. Serve it to readers too if it `was_loaded` from the store.

        A message that was only written may differ from what the serializer would read back.
        """
        # Never wait for the lock: its holder may be in a finalizer that waits for this thread.
        if len(frozen) > self._max_bytes // 8 or not (lock := self._lock).acquire(blocking=False):
            return
        try:
            self._drop(frozen)
            self._digests[frozen] = digest
            self._bytes += len(frozen) + _ENTRY_BYTES
            if was_loaded:
                self._loaded[digest] = frozen
            while self._bytes > self._max_bytes or len(self._digests) > self.maxsize:
                self._drop(next(iter(self._digests)))
        finally:
            lock.release()

    def _drop(self, frozen: bytes) -> None:
        if digest := self._digests.pop(frozen, None):
            self._bytes -= len(frozen) + _ENTRY_BYTES
            if self._loaded.get(digest) == frozen:
                del self._loaded[digest]


_caches: weakref.WeakSet[MessageCache] = weakref.WeakSet()


def _reset_after_fork() -> None:
    """Empty every cache, since another thread may have been changing one at the fork."""
    for cache in _caches:
        cache.reset()


os.register_at_fork(after_in_child=_reset_after_fork)
