"""A list that only grows, and keeps only its last few items in memory."""

import operator
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from ...guard._loops import each_off_loop, off_loop
from ...guard._relief import shrink_under_pressure
from .._codec.values import decode, encode
from .._db.database import Database
from .._db.sqlite import SQLite
from .._errors import StoreError
from .appender import RunAppender, new_run
from .reader import LogReader, large_value
from .tables import Item
from .writer import LogWriter

T = TypeVar("T")

_TAIL_BYTES = 128 * 2**10


class _Cache:
    """A list's items in memory: the last ones appended, and the last stretch fetched."""

    def __init__(self) -> None:
        self.shrink()
        shrink_under_pressure(self)

    def shrink(self) -> None:
        self.fetched: tuple[int, list[Item]] = (0, [])
        self.tail = _Tail()


class _Tail(deque[bytes]):
    size = 0

    def push(self, data: bytes) -> None:
        self.append(data)
        self.size += sys.getsizeof(data)
        while self.size > _TAIL_BYTES:
            self.size -= sys.getsizeof(self.popleft())


class SpillList(Sequence[T]):
    """An append-only list that keeps its items on disk, and only the last few in memory.

    `len`, indexes, slices and iteration work as with a list. Appending stores a snapshot of the
    item, and each read makes a new copy.

    `run.list(name)` gives a list that lives in the store. `SpillList(items)` makes one in a
    temporary file, inside `folder` if that is given. The file is deleted when the list is dropped.
    """

    def __init__(self, items: Iterable[T] = (), *, folder: str | os.PathLike[str] | None = None):
        try:
            scratch = tempfile.mkdtemp(prefix="stanch-list-", dir=folder)
        except OSError as error:
            raise StoreError(
                f"Could not make a file for a SpillList in {folder or 'the temporary folder'}: "
                f"{error.strerror}. Give another folder."
            ) from error
        database = Database(SQLite(Path(scratch, "list.db"), create=True, scratch=True))
        writer = LogWriter(database, is_persistent=False)
        weakref.finalize(self, _remove, writer, scratch, os.getpid())
        self._set_up("items", RunAppender(writer, new_run("list")), None)
        self._length: int | None = 0
        self.extend(items)

    @classmethod
    def _of_run(cls, appender: RunAppender, name: str) -> Self:
        return cls.__new__(cls)._set_up(name, appender, None)

    @classmethod
    def _of_past(cls, reader: LogReader, name: str) -> Self:
        return cls.__new__(cls)._set_up(name, None, reader)

    def _set_up(self, name: str, appender: RunAppender | None, reader: LogReader | None) -> Self:
        self._name = name
        self._appender = appender
        self._past_reader = reader
        self._lock = threading.RLock()
        self._length = None  # unknown until the store is asked
        self._known_length = 0
        self._cache = _Cache()
        return self

    def append(self, item: T) -> None:
        """Store a snapshot of `item`. Blocks while the queue of unwritten items is full."""
        appender, data = self._writable(), encode(item, "item")
        appender.writer.make_room()
        self._add(appender, data)

    async def aappend(self, item: T) -> None:
        """Like `append`, but does not block the event loop."""
        appender, data = self._writable(), encode(item, "item")
        await appender.amake_room()
        if appender.is_inherited:
            await off_loop(self._add, appender, data)
        else:
            self._add(appender, data)

    def extend(self, items: Iterable[T]) -> None:
        """Append each of `items`."""
        for item in islice(self, len(self)) if items is self else items:
            self.append(item)

    def __iadd__(self, items: Iterable[T]) -> Self:
        self.extend(items)
        return self

    def __copy__(self) -> "SpillList[T]":
        """Copy the items to a temporary file. Lists that shared rows would cache wrong lengths."""
        return SpillList(self)

    def __deepcopy__(self, memo: object) -> "SpillList[T]":
        return SpillList(self)

    def _writable(self) -> RunAppender:
        if self._appender is None:
            raise TypeError("This list was read back from the store, and cannot be appended to.")
        return self._appender

    def _add(self, appender: RunAppender, data: bytes) -> None:
        # After a fork, the cached length and tail are unreliable. Skip the lock too, because a
        # thread that does not exist in the child may hold it.
        if appender.is_shared:
            appender.put(self._name, (data,), len(data))
            return
        with self._lock:
            appender.put(self._name, (data,), len(data))
            if self._length is not None:
                self._length += 1
            self._cache.tail.push(data)

    @property
    def _is_only_writer(self) -> bool:
        return self._appender is not None and not self._appender.is_shared

    def _reader(self) -> LogReader:
        """Return a reader that sees every item that this process has appended."""
        if self._past_reader:
            return self._past_reader
        appender = self._writable()
        appender.writer.flush()
        return appender.reader

    def __len__(self) -> int:
        if not self._is_only_writer:
            self._known_length = self._reader().length(self._name)
            return self._known_length
        with self._lock:
            if self._length is None:
                self._length = self._reader().length(self._name)
            return self._length

    def _get(self, index: int, *, read_ahead: bool, plain: bool = False) -> Any:
        if self._is_only_writer:
            with self._lock:
                from_end, tail = len(self) - index, self._cache.tail
                data = tail[-from_end] if from_end <= len(tail) else None
            if data is not None:
                return decode(data, plain=plain)
        start, items = self._cache.fetched
        if not 0 <= index - start < len(items):
            reader = self._reader()
            start, items = reader.items_around(self._name, index, read_ahead=read_ahead)
            self._cache.fetched = start, items
        item = items[index - start]
        data = item if isinstance(item, bytes) else large_value(self._reader().database, item[0])
        return decode(data, plain=plain)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        """Return an item, or for a slice an ordinary list that is wholly in memory."""
        is_known = type(index) is int and 0 <= index < self._known_length
        indexes = range(self._known_length if is_known else len(self))
        if isinstance(index, slice):
            return [self._get(each, read_ahead=index.step in (None, 1)) for each in indexes[index]]
        if not -len(indexes) <= operator.index(index) < len(indexes):
            raise IndexError("list index out of range")
        item: T = self._get(indexes[index], read_ahead=False)
        return item

    def __iter__(self) -> Iterator[T]:
        return self._values(plain=False)

    def _values(self, *, plain: bool) -> Iterator[T]:
        done = 0
        while done < (length := len(self)):
            for index in range(done, length):
                yield self._get(index, read_ahead=True, plain=plain)
            done = length

    def __aiter__(self) -> AsyncIterator[T]:
        return each_off_loop(iter(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SpillList):
            return NotImplemented
        return self is other or (len(self) == len(other) and all(map(operator.eq, self, other)))

    def __repr__(self) -> str:
        return f"<SpillList {self._name!r}>"


def _remove(writer: LogWriter, folder: str, pid: int) -> None:
    if os.getpid() == pid:
        writer.discard()
        writer.database.close()
        shutil.rmtree(folder, ignore_errors=True)
