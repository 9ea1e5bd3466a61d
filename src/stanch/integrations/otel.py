"""Resident memory on OpenTelemetry spans, and process metrics.

Nothing here exports or waits: the application's own providers do that. RSS is the whole process's,
so spans that overlap share it.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, overload

import psutil

from .. import __version__ as _version
from .._system.memory import resident_parts
from ._extras import require

require("otel")

from opentelemetry import metrics, trace  # noqa: E402
from opentelemetry.context import Context  # noqa: E402
from opentelemetry.sdk.trace import Span, SpanProcessor  # noqa: E402
from opentelemetry.util.types import Attributes  # noqa: E402

from ._otel_generators import within_async_generator, within_generator  # noqa: E402

__all__ = ["MemorySpanProcessor", "memory_span", "register_process_metrics"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

_METRICS: list[tuple[str, str, str, Callable[[psutil.Process], int]]] = [
    ("process.memory.usage", "By", "Resident memory.", lambda it: it.memory_info().rss),
    ("process.memory.virtual", "By", "Virtual memory.", lambda it: it.memory_info().vms),
    ("process.thread.count", "{thread}", "Threads, native ones too.", psutil.Process.num_threads),
]
if psutil.POSIX:
    _METRICS.append(
        (
            "process.unix.file_descriptor.count",
            "{file_descriptor}",
            "Open descriptors.",
            psutil.Process.num_fds,
        )
    )


def _resident_kb() -> int | None:
    """Return the RSS, or None if it cannot be read, as when descriptors have run out."""
    if psutil.LINUX:  # Reading /proc is much cheaper than psutil, and each span reads twice.
        parts = resident_parts("self")
        return sum(parts) >> 10 if parts else None
    try:
        return psutil.Process().memory_info().rss >> 10
    except (OSError, psutil.Error):
        return None


def _set_memory(span: trace.Span, start_kb: int | None) -> None:
    """Set the three attributes together, so that they agree when a span is measured twice."""
    if start_kb is not None and span.is_recording() and (end_kb := _resident_kb()) is not None:
        span.set_attributes(
            {
                "mem.rss.start_kb": start_kb,
                "mem.rss.end_kb": end_kb,
                "mem.rss.diff_kb": end_kb - start_kb,
            }
        )


def _qualified_name(kind: type) -> str:
    """Name a class as the SDK does in `exception.type`: with its module, unless it is built in."""
    is_bare = kind.__module__ in (None, "builtins")
    return kind.__qualname__ if is_bare else f"{kind.__module__}.{kind.__qualname__}"


class _MemorySpan:
    def __init__(
        self, name: str | None, attributes: Attributes, tracer: trace.Tracer | None
    ) -> None:
        self._name = name
        self._attributes = attributes
        self._tracer = tracer or trace.get_tracer("stanch", _version)
        self._open: dict[ExitStack, trace.Span] = {}

    @contextmanager
    def _measured(self, name: str) -> Iterator[trace.Span]:
        """Start a span that gets the memory attributes. It is not made the current span."""
        span = self._tracer.start_span(name, attributes=self._attributes)
        start_kb = _resident_kb() if span.is_recording() else None
        try:
            yield span
        except Exception as error:
            span.set_attribute("error.type", _qualified_name(type(error)))
            span.set_status(trace.StatusCode.ERROR, _qualified_name(type(error)))
            raise
        finally:
            _set_memory(span, start_kb)
            span.end()

    @contextmanager
    def _current(self, name: str) -> Iterator[trace.Span]:
        with (
            self._measured(name) as span,
            trace.use_span(span, record_exception=False, set_status_on_exception=False),
        ):
            yield span

    def __enter__(self) -> trace.Span:
        stack = ExitStack()
        span = self._open[stack] = stack.enter_context(self._current(self._name or "memory_span"))
        return span

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Several tasks or threads may have entered this object, so find the caller's own span.
        current, entries = trace.get_current_span(), list(self._open.items())
        stack = next((each for each, span in reversed(entries) if span is current), entries[-1][0])
        del self._open[stack]
        stack.__exit__(kind, error, traceback)

    async def __aenter__(self) -> trace.Span:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        if isinstance(function, type | staticmethod) or not callable(function):
            raise TypeError(
                f"memory_span decorates functions, not a {type(function).__name__}. "
                "Put it directly above the def."
            )
        name = self._name or getattr(function, "__qualname__", type(function).__qualname__)
        call: Callable[..., Any] = function

        def is_a(test: Callable[[object], bool]) -> bool:
            return test(function) or test(type(function).__call__)

        def plain(*arguments: object, **keywords: object) -> object:
            with self._current(name):
                return call(*arguments, **keywords)

        async def awaiting(*arguments: object, **keywords: object) -> object:
            with self._current(name):
                return await call(*arguments, **keywords)

        wrapper: Callable[..., Any] = awaiting if is_a(inspect.iscoroutinefunction) else plain
        if is_a(inspect.isgeneratorfunction):
            wrapper = within_generator(call, lambda: self._measured(name))
        elif is_a(inspect.isasyncgenfunction):
            wrapper = within_async_generator(call, lambda: self._measured(name))
        return functools.wraps(function)(wrapper)


@overload
def memory_span(name: Callable[_P, _R]) -> Callable[_P, _R]: ...
@overload
def memory_span(
    name: str | None = None, *, attributes: Attributes = None, tracer: trace.Tracer | None = None
) -> _MemorySpan: ...
def memory_span(
    name: object = None, *, attributes: Attributes = None, tracer: trace.Tracer | None = None
) -> object:
    """A span with `mem.rss.start_kb`, `mem.rss.end_kb` and `mem.rss.diff_kb`, set on errors too.

    Use it in `with` or `async with`, or to decorate a function, a coroutine function or a generator
    function, sync or async. A generator's span lasts from its first step until it ends or is
    closed. `name` defaults to the function's name, and `tracer` to one from the global provider.
    """
    if name is None or isinstance(name, str):
        return _MemorySpan(name, attributes, tracer)
    if callable(name):
        return _MemorySpan(None, attributes, tracer)(name)
    raise TypeError(f"memory_span takes a name or a function, not a {type(name).__name__}.")


class MemorySpanProcessor(SpanProcessor):
    """Adds the attributes of `memory_span` to every span of the provider that it is added to."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # By on_end() a span is read-only, and the SDK has no public hook before that.
        start_kb, end = _resident_kb(), span.end

        def measure_and_end(end_time: int | None = None) -> None:
            vars(span).pop("end", None)  # This breaks the cycle between the span and this closure.
            _set_memory(span, start_kb)
            end(end_time)

        vars(span)["end"] = measure_and_end

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        # The base class returns None, which stops the provider from flushing later processors.
        return True


def register_process_metrics(meter_provider: metrics.MeterProvider | None = None) -> None:
    """Report memory, threads and descriptors under the names of the semantic conventions.

    They are read when the provider collects. `meter_provider` defaults to the global one.
    """
    meter = metrics.get_meter("stanch", _version, meter_provider)
    for name, unit, description, read in _METRICS:
        meter.create_observable_up_down_counter(
            name, [functools.partial(_observe, read)], unit, description
        )


def _observe(
    read: Callable[[psutil.Process], int], options: metrics.CallbackOptions
) -> list[metrics.Observation]:
    with suppress(OSError, psutil.Error):
        # The Process is made anew each time, since the program may have forked.
        return [metrics.Observation(read(psutil.Process()))]
    return []
