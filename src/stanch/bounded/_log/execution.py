"""Execution and Span, through which users log a run. They queue entries and keep no history."""

import itertools
import os
import time
import weakref
from contextvars import ContextVar
from functools import lru_cache
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace

from ..._model.quantities import as_seconds
from ...guard._limits import MemoryGuard
from ...guard._loops import off_loop
from .._codec.values import decode, encode
from .._db.engine import to_key, to_text
from .appender import RunAppender
from .batches import Outcome
from .keys import stored_key
from .spill_list import SpillList
from .tables import NO_SPAN, CallEvent, SpanEvent

_NONE = encode(None)
_LONGEST_CALL_SECONDS = 10**9
_LONGEST_ERROR_CHARS = 100_000
_current: ContextVar["Span | None"] = ContextVar("stanch_span", default=None)


def _reset_span_numbers() -> None:
    """Number spans from a random start, since forked processes may share an execution."""
    global _span_numbers
    _span_numbers = itertools.count(1 + (int.from_bytes(os.urandom(8)) >> 2))


_span_numbers: "itertools.count[int]"
_reset_span_numbers()
os.register_at_fork(after_in_child=_reset_span_numbers)


def current_span() -> "Span | None":
    """Return the innermost span that this thread or task has entered with `with`, if any."""
    return _current.get()


class _ToolCallLogger:
    """The `tool_call` methods that Execution and Span share."""

    _appender: RunAppender

    def _position(self) -> tuple[int, int]:
        """Return the number of the span that a new call belongs to, and the call's depth."""
        raise NotImplementedError

    def tool_call(
        self,
        name: str,
        arguments: object = None,
        result: object = None,
        *,
        error: BaseException | str | None = None,
        seconds: float | None = None,
    ) -> None:
        """Log a tool call that has just ended, with snapshots of its arguments and result.

        `error` is the call's failure, if any, and `seconds` is how long it took. On an Execution,
        the call is logged under the current span. Blocks while the log's queue is full. Raises
        UnsupportedValue for a value that cannot be stored.
        """
        event, values, size = self._call(name, arguments, result, error, seconds)
        self._appender.writer.make_room()
        self._appender.put(event, values, size)

    async def atool_call(
        self,
        name: str,
        arguments: object = None,
        result: object = None,
        *,
        error: BaseException | str | None = None,
        seconds: float | None = None,
    ) -> None:
        """Like `tool_call`, but does not block the event loop."""
        await self._appender.aput(*self._call(name, arguments, result, error, seconds))

    def _call(
        self, name: str, arguments: object, result: object, error: object, seconds: float | None
    ) -> tuple[CallEvent, tuple[bytes, bytes], int]:
        given, returned = encode(arguments, "arguments"), encode(result, "result")
        size = len(given) + len(returned)
        text = None
        if error is not None:
            text = _error_text(error)
            size += len(text)
        if seconds is not None:
            seconds = min(as_seconds(seconds, "seconds"), _LONGEST_CALL_SECONDS)
        span, depth = self._position()
        event = CallEvent(span, depth, _stored_name(name), time.time(), seconds, text)
        return event, (given, returned), size


class Execution(_ToolCallLogger):
    """A run that is being logged, made by `store.execution(name)`.

    Use it in `with` or `async with`, or else call `end`. Read it back with
    `store.load_execution(run.id)`.
    """

    def __init__(self, _name: str, _appender: RunAppender, _guard: MemoryGuard, /) -> None:
        self.id = _appender.run.id
        self.name = _name
        self._appender, self._guard = _appender, _guard
        self._lists: weakref.WeakValueDictionary[str, SpillList[Any]] = (
            weakref.WeakValueDictionary()
        )
        _appender.writer.begin(_appender.run, _appender)

    def span(
        self,
        name: str,
        input: object = None,
        *,
        kind: str | None = None,
        parent: "Span | None" = None,
    ) -> "Span":
        """Return a span, which starts when its `with` or `async with` block is entered.

        `input` is stored with the span, and `kind` is any label, such as "agent". The default
        `parent` is the span of this execution that the thread or task is in at that point.
        """
        return Span(self, name, input, kind, parent)

    def start_span(
        self,
        name: str,
        input: object = None,
        *,
        kind: str | None = None,
        parent: "Span | None" = None,
    ) -> "Span":
        """Start a span now and return it, for callbacks that cannot use `with`.

        The arguments are those of `span`, but there is no default parent. Any thread may call the
        span's `end`.
        """
        span = Span(self, name, input, kind, parent)
        self._appender.writer.make_room()
        self._appender.put(*span._start(parent))
        return span

    def tag(self, key: object) -> None:
        """Mark the run as holding this user's or thread's data, so `store.forget(key)` deletes it.

        A run can have any number of keys.
        """
        self._appender.tag(stored_key(key))

    def _innermost(self) -> "Span | None":
        span = _current.get()
        while span and span._execution is not self:
            span = span._outer
        return span

    def _position(self) -> tuple[int, int]:
        span = self._innermost()
        return span._position() if span else (NO_SPAN, 0)

    def flush(self) -> None:
        """Wait until everything logged so far is on disk. Raises StoreError if writing fails."""
        self._appender.writer.flush(self._appender.run)

    async def aflush(self) -> None:
        """Like `flush`, but does not block the event loop."""
        await off_loop(self.flush)

    def end(self, error: BaseException | str | None = None) -> None:
        """End the run, with `error` if it failed, and flush. Only the first end is recorded."""
        self._record_end(error)
        self.flush()

    async def aend(self, error: BaseException | str | None = None) -> None:
        """Like `end`, but does not block the event loop."""
        self._record_end(error)
        await self.aflush()

    def _record_end(self, error: BaseException | str | None) -> None:
        if _is_success(error):
            outcome = Outcome("completed", time.time())
        else:
            status = "failed" if isinstance(error, str | Exception | SystemExit) else "interrupted"
            outcome = Outcome(status, time.time(), _error_text(error))
        self._appender.writer.end(self._appender.run, outcome)

    def __enter__(self) -> Self:
        try:
            # Flush now, so that the run can be loaded at once and a broken store fails early.
            self._appender.writer.flush()
        except BaseException as error:
            self._record_end(error)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.end(error)

    async def __aenter__(self) -> Self:
        try:
            await off_loop(self._appender.writer.flush)
        except BaseException as error:
            self._record_end(error)
            raise
        return self

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        await self.aend(error)

    def list(self, name: str) -> SpillList[Any]:
        """Return this run's SpillList called `name`, whose items are stored with the log."""
        key = to_key(name, "A list's name")
        with self._appender.writer.lock:
            found = self._lists.get(key)
            if found is None:
                found = self._lists[key] = SpillList._of_run(self._appender, key)
        return found

    def __repr__(self) -> str:
        return f"<Execution {self.id} {self.name!r}>"


class Span(_ToolCallLogger):
    """A timed stretch of work in an execution, made by `run.span` or `run.start_span`.

    An exception that leaves the span's `with` block is logged as its error, and still raised.
    """

    def __init__(
        self,
        _execution: Execution,
        _name: str,
        _input: object,
        _kind: str | None,
        _parent: "Span | None",
        /,
    ) -> None:
        if _parent is not None and getattr(_parent, "_execution", None) is not _execution:
            raise ValueError("A span's parent must be a span of the same execution.")
        self._execution = _execution
        self._appender = _execution._appender
        kind = None if _kind is None else _stored_name(_kind)
        self._event = SpanEvent(next(_span_numbers), NO_SPAN, 0, _stored_name(_name), kind, 0)
        self._parent = _parent
        self._outer: Span | None = None
        self._input = encode(_input, "input")
        self._output = _NONE
        self._clock = 0.0
        self._pid = 0
        self._is_open = [True]  # a list, because pop() is atomic: only one thread can end the span
        self.id = f"{self._event.span:016x}"
        self.name = _name

    @property
    def output(self) -> Any:
        """The span's output. Set it before the span ends; a snapshot is taken when it is set."""
        return decode(self._output)

    @output.setter
    def output(self, value: object) -> None:
        if not self._is_open:
            raise RuntimeError(f"The span {self.name!r} has ended. Set its output before that.")
        self._output = encode(value, "output")

    def span(self, name: str, input: object = None, *, kind: str | None = None) -> "Span":
        """Return a child of this span for a `with` block, which may be on another thread."""
        return Span(self._execution, name, input, kind, self)

    def _position(self) -> tuple[int, int]:
        if not self._pid:
            raise RuntimeError(
                f"The span {self.name!r} has not started. Enter it with `with`, or use start_span."
            )
        return self._event.span, self._event.depth + 1

    def _start(self, parent: "Span | None") -> tuple[SpanEvent, tuple[bytes], int]:
        if self._pid:
            raise RuntimeError(f"The span {self.name!r} has already started. Make a new one.")
        event = self._event
        if parent:
            event.parent, event.depth = parent._position()
        event.started, self._clock = time.time(), time.monotonic()
        self._pid = self._appender.writer.pid
        data, self._input, self._parent = self._input, _NONE, None
        return event, (data,), len(data)

    def end(self, error: BaseException | str | None = None) -> None:
        """End the span, with `error` if it failed, but do not flush. Only the first end counts."""
        self._position()
        if self._pid != self._appender.writer.pid:
            return  # a forked child is unwinding through its parent's `with`
        try:
            self._is_open.pop()
        except IndexError:
            return
        start, text = self._event, None if _is_success(error) else _error_text(error)
        ended = start.started + (time.monotonic() - self._clock)
        event = replace(start, ended=ended, error=text)
        self._appender.put(event, (self._output,), len(self._output) + len(text or ""))

    def __enter__(self) -> Self:
        self._execution._guard.admit()
        self._appender.writer.make_room()
        self._appender.put(*self._start(self._parent or self._execution._innermost()))
        return self._become_current()

    async def __aenter__(self) -> Self:
        await self._execution._guard.aadmit()
        await self._appender.aput(*self._start(self._parent or self._execution._innermost()))
        return self._become_current()

    def _become_current(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        # Restore the outer span only if the caller is inside this span. A generator may be closed
        # late or by another task, and that caller's current span must not change.
        span = _current.get()
        while span and span is not self:
            span = span._outer
        if span:
            _current.set(self._outer)
        self._outer = None
        self.end(error)

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        self.__exit__(None, error, None)

    def __repr__(self) -> str:
        return f"<Span {self.name!r}>"


def _stored_name(name: str) -> str:
    return _known_name(name) if type(name) is str else to_key(name, "A name")


@lru_cache(maxsize=256)
def _known_name(name: str) -> str:
    return to_key(name, "A name")


def _is_success(error: object) -> bool:
    return (
        error is None
        or isinstance(error, GeneratorExit)
        or (isinstance(error, SystemExit) and error.code in (None, 0))
    )


def _error_text(error: object) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, BaseException):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if len(text) > _LONGEST_ERROR_CHARS:
        text = f"{text[:_LONGEST_ERROR_CHARS]}... ({len(text):,} characters in all)"
    return to_text(text)
