"""A run that is being logged, and its spans. Nothing here keeps what has been logged."""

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
from .spill_list import SpillList
from .tables import NO_SPAN, CallEvent, SpanEvent

_NONE = encode(None)
_LONGEST_CALL_SECONDS = 10**9
_LONGEST_ERROR_CHARS = 100_000
_current: ContextVar["Span | None"] = ContextVar("stanch_span", default=None)


def _reset_span_numbers() -> None:
    """From a random start, since a parent and its forked children may share an execution."""
    global _span_numbers
    _span_numbers = itertools.count(1 + (int.from_bytes(os.urandom(8)) >> 2))


_span_numbers: "itertools.count[int]"
_reset_span_numbers()
os.register_at_fork(after_in_child=_reset_span_numbers)


def current_span() -> "Span | None":
    """The innermost span that this thread or task has entered with `with`."""
    return _current.get()


class _ToolCallLogger:
    """What tool calls can be logged under."""

    _recorder: RunAppender

    def _position(self) -> tuple[int, int]:
        """The span that a call belongs to, and the call's depth."""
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
        """Log a call that has just ended. Waits while the store is behind."""
        event, values, size = self._call(name, arguments, result, error, seconds)
        self._recorder.writer.make_room()
        self._recorder.put(event, values, size)

    async def atool_call(
        self,
        name: str,
        arguments: object = None,
        result: object = None,
        *,
        error: BaseException | str | None = None,
        seconds: float | None = None,
    ) -> None:
        """`tool_call`, without blocking the event loop."""
        await self._recorder.aput(*self._call(name, arguments, result, error, seconds))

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
    """Made by `store.execution`. Use it in `with` or `async with`, or else call `end`."""

    def __init__(self, _name: str, _recorder: RunAppender, _guard: MemoryGuard, /) -> None:
        self.id = _recorder.run.id
        self.name = _name
        self._recorder, self._guard = _recorder, _guard
        self._lists: weakref.WeakValueDictionary[str, SpillList[Any]] = (
            weakref.WeakValueDictionary()
        )
        _recorder.writer.begin(_recorder.run, _recorder)

    def span(
        self,
        name: str,
        input: object = None,
        *,
        kind: str | None = None,
        parent: "Span | None" = None,
    ) -> "Span":
        """For `with` or `async with`. By default its parent is the span that it is entered in."""
        return Span(self, name, input, kind, parent)

    def start_span(
        self,
        name: str,
        input: object = None,
        *,
        kind: str | None = None,
        parent: "Span | None" = None,
    ) -> "Span":
        """For callbacks: it has no parent unless given one, and any thread may `end` it."""
        span = Span(self, name, input, kind, parent)
        self._recorder.writer.make_room()
        self._recorder.put(*span._start(parent))
        return span

    def _innermost(self) -> "Span | None":
        span = _current.get()
        while span and span._execution is not self:
            span = span._outer
        return span

    def _position(self) -> tuple[int, int]:
        span = self._innermost()
        return span._position() if span else (NO_SPAN, 0)

    def flush(self) -> None:
        """Wait until all that has been logged is safely in the store."""
        self._recorder.writer.flush(self._recorder.run)

    async def aflush(self) -> None:
        """`flush`, without blocking the event loop."""
        await off_loop(self.flush)

    def end(self, error: BaseException | str | None = None) -> None:
        """Record how it ended, and flush. Only the first end counts."""
        self._record_end(error)
        self.flush()

    async def aend(self, error: BaseException | str | None = None) -> None:
        """`end`, without blocking the event loop."""
        self._record_end(error)
        await self.aflush()

    def _record_end(self, error: BaseException | str | None) -> None:
        if _is_success(error):
            outcome = Outcome("completed", time.time())
        else:
            status = "failed" if isinstance(error, str | Exception | SystemExit) else "interrupted"
            outcome = Outcome(status, time.time(), _error_text(error))
        self._recorder.writer.end(self._recorder.run, outcome)

    def __enter__(self) -> Self:
        try:
            self._recorder.writer.flush()  # so that it can be loaded, and a bad store shows now
        except BaseException as error:
            self._record_end(error)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.end(error)

    async def __aenter__(self) -> Self:
        try:
            await off_loop(self._recorder.writer.flush)
        except BaseException as error:
            self._record_end(error)
            raise
        return self

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        await self.aend(error)

    def list(self, name: str) -> SpillList[Any]:
        """The list of this name, which is kept with the log."""
        key = to_key(name, "A list's name")
        with self._recorder.writer.lock:
            found = self._lists.get(key)
            if found is None:
                found = self._lists[key] = SpillList._of_run(self._recorder, key)
        return found

    def __repr__(self) -> str:
        return f"<Execution {self.id} {self.name!r}>"


class Span(_ToolCallLogger):
    """A stretch of work. An exception that leaves its `with` is logged as its error."""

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
        self._recorder = _execution._recorder
        kind = None if _kind is None else _stored_name(_kind)
        self._event = SpanEvent(next(_span_numbers), NO_SPAN, 0, _stored_name(_name), kind, 0)
        self._parent = _parent
        self._outer: Span | None = None
        self._input = encode(_input, "input")
        self._output = _NONE
        self._clock = 0.0
        self._pid = 0
        self._is_open = [True]  # popped, so that only one thread can end it
        self.id = f"{self._event.span:016x}"
        self.name = _name

    @property
    def output(self) -> Any:
        """Set it before the span ends. It is stored as it was when set."""
        return decode(self._output)

    @output.setter
    def output(self, value: object) -> None:
        if not self._is_open:
            raise RuntimeError(f"The span {self.name!r} has ended. Set its output before that.")
        self._output = encode(value, "output")

    def span(self, name: str, input: object = None, *, kind: str | None = None) -> "Span":
        """A child of this span, even on another thread."""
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
        self._pid = self._recorder.writer.pid
        data, self._input, self._parent = self._input, _NONE, None
        return event, (data,), len(data)

    def end(self, error: BaseException | str | None = None) -> None:
        """Only the first end counts. It does not wait for the store."""
        self._position()
        if self._pid != self._recorder.writer.pid:
            return  # a forked child is unwinding through its parent's `with`
        try:
            self._is_open.pop()
        except IndexError:
            return
        start, text = self._event, None if _is_success(error) else _error_text(error)
        ended = start.started + (time.monotonic() - self._clock)
        event = replace(start, ended=ended, error=text)
        self._recorder.put(event, (self._output,), len(self._output) + len(text or ""))

    def __enter__(self) -> Self:
        self._execution._guard.admit()
        self._recorder.writer.make_room()
        self._recorder.put(*self._start(self._parent or self._execution._innermost()))
        return self._become_current()

    async def __aenter__(self) -> Self:
        await self._execution._guard.aadmit()
        await self._recorder.aput(*self._start(self._parent or self._execution._innermost()))
        return self._become_current()

    def _become_current(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        # A generator may be closed late, or by another task, whose current span must stay.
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
