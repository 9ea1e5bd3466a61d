"""Sessions and traces of the OpenAI Agents SDK, in the store rather than in memory.

Runner.run(agent, question, session=StanchSession("user-42", store, turns=50))
add_trace_processor(StanchTracingProcessor(store))
"""

# ruff: noqa: E402
from . import _extras

_extras.require("openai-agents")

import contextlib
import json
import logging
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from agents import SessionSettings, TResponseInputItem, tracing
from agents.memory.session import SessionABC, await_session_mutation
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from .._model.quantities import Duration, Size
from ..bounded._arguments import database_of
from ..bounded._codec.values import encode
from ..bounded._errors import UnsupportedValue
from ..bounded._history.history import Summarizer
from ..bounded._history.transcripts import TranscriptChanged
from ..bounded._history.windows import window_limits
from ..bounded._log.execution import Execution, Span
from ..bounded._store import Store
from ..guard._loops import off_loop
from ._names import ABANDONED, short_name, tag

__all__ = ["StanchSession", "StanchTracingProcessor"]

_T = TypeVar("_T")

_MOST_OPEN_TRACES = 10_000
_MOST_OPEN_SPANS = 10_000  # This is for each trace.

_processors: weakref.WeakSet["StanchTracingProcessor"] = weakref.WeakSet()


class StanchSession(SessionABC):
    """A session that gives the model the newest turns within every limit, and stores them all.

    It keeps no item in memory, so make one for each request, in any process. `history` is the
    whole transcript. The other arguments are those of `store.history` and `History.window`.
    """

    def __init__(
        self,
        session_id: str,
        store: Store,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        bytes: Size | None = None,
        ttl: Duration | None = None,
        summarize: Summarizer | None = None,
        count_tokens: Callable[[Any], int] | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self._limits = window_limits(turns, tokens, bytes)
        database_of(store)
        self.history = store.history(
            session_id, ttl=ttl, summarize=summarize, count_tokens=count_tokens
        )
        self.session_id = session_id
        self._length_to_compact: int | None = None
        self.session_settings = coerce_session_settings(session_settings or {})

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the window, or exactly the newest `limit` items, as the SDK expects.

        A negative `limit` gives all. Items that a wrapper has encrypted are all returned, since
        nothing shows where a turn begins.
        """
        self._tag_trace()
        limit = resolve_session_limit(limit, self.session_settings)
        if window := self._take_history_window():
            window.limit = limit  # The runner then drops the results whose calls the limit cut off.
        if limit is not None:
            return await off_loop(self.history._since_compaction, None if limit < 0 else limit)
        if any(map(_is_unreadable, await self.history.atail(1))):
            _warn_of_no_window()
            return await off_loop(self.history._since_compaction, None)
        limits = self._limits
        return await self.history.awindow(
            turns=limits.turns, tokens=limits.tokens, bytes=limits.size_bytes
        )

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self._tag_trace()
        await await_session_mutation(self.history.aextend(items))

    async def pop_item(self) -> TResponseInputItem | None:
        return await self._pop_item_with_validation(None)

    # EncryptedSession looks for these two. Without them, a pop with the wrong key would delete
    # every item in search of one that it can read.
    _validatable_pop = pop_item

    async def _pop_item_with_validation(
        self, validate: Callable[[TResponseInputItem], None] | None = None
    ) -> TResponseInputItem | None:
        pop = off_loop(self.history._transcript.pop, spare_compacted=True, check=validate)
        try:
            item: TResponseInputItem = await await_session_mutation(pop)
        except IndexError:
            return None
        return item

    async def clear_session(self) -> None:
        await await_session_mutation(self.history.aclear())

    def close(self) -> None:
        """Do nothing. The SDK's SQLiteSession has this method; here the store is what you close."""

    def _tag_trace(self) -> None:
        if trace := tracing.get_current_trace():
            for processor in list(_processors):
                if opened := processor._traces.get(trace.trace_id):
                    tag(opened.run, self.session_id)

    # OpenAIResponsesCompactionSession looks for the next two methods. Without them, it would
    # summarise only the window, and then clear the whole transcript.

    async def _read_compaction_items(
        self, limit: int | None
    ) -> tuple[list[TResponseInputItem], bool]:
        """Return the items to summarise, and whether they are all that there are."""
        limit = resolve_session_limit(limit, self.session_settings)
        self._length_to_compact = await off_loop(len, self.history)
        items = await self.get_items(-1 if limit is None else limit)
        return items, limit is None or not 0 <= limit <= len(items)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Put `items` in the place of all others, which stay in `history`."""
        if type(self).add_items is not StanchSession.add_items:
            return False  # A subclass may change items on their way in, so the SDK must add them.
        length, self._length_to_compact = self._length_to_compact, None
        try:
            await await_session_mutation(off_loop(self.history._compact, items, length))
        except TranscriptChanged:
            logging.getLogger("stanch").warning(
                "A compaction was left out, because another request changed the session meanwhile."
            )
        return True


def _is_unreadable(item: object) -> bool:
    """Whether an item is an envelope. The SDK's own have a role or a type, or are just an id."""
    return isinstance(item, Mapping) and not (
        item.keys() & {"role", "type"} or item.keys() <= {"id"}
    )


@cache
def _warn_of_no_window() -> None:
    logging.getLogger("stanch").warning(
        "A StanchSession cannot read its items, as under EncryptedSession, so it gives them all "
        "instead of a window. To give the newest only, set a limit in the run's SessionSettings."
    )


@dataclass
class _OpenTrace:
    run: Execution
    ends_with: str | None  # A resumed trace reports no end, so it ends with the span of this id.
    spans: OrderedDict[str, Span] = field(default_factory=OrderedDict)
    error: str | None = None

    def end(self, error: str | None) -> None:
        for span in reversed(self.spans.values()):
            span.end(ABANDONED)
        # Avoid `Execution.end`, whose flush would make the event loop wait for the disk.
        self.run._record_end(error or self.error)


class StanchTracingProcessor(tracing.TracingProcessor):
    """Writes each trace to the store as an execution, and keeps nothing of a finished one.

    An execution is tagged with its trace's `group_id` and the id of each StanchSession that it uses.
    """

    def __init__(self, store: Store) -> None:
        database_of(store)
        self._store = store
        self._lock = threading.Lock()
        self._traces: OrderedDict[str, _OpenTrace] = OrderedDict()
        _processors.add(self)

    def on_trace_start(self, trace: tracing.Trace) -> None:
        tag(self._open(trace.trace_id, trace.name).run, getattr(trace, "group_id", None))

    def on_trace_end(self, trace: tracing.Trace) -> None:
        with self._lock:
            ended = self._traces.pop(trace.trace_id, None)
        if ended is not None:
            ended.end(None)

    def on_span_start(self, span: tracing.Span[Any]) -> None:
        trace = self._traces.get(span.trace_id) or self._resume(span)
        data = span.span_data
        name = short_name(getattr(data, "name", None) or data.type)
        kind = "tool" if isinstance(data, tracing.FunctionSpanData) else data.type
        logged = trace.run.start_span(name, kind=kind, parent=trace.spans.get(span.parent_id or ""))
        with self._lock:
            trace.spans[span.span_id] = logged
            oldest = _overflow(trace.spans, _MOST_OPEN_SPANS)
        if oldest is not None:
            oldest.end(ABANDONED)

    def on_span_end(self, span: tracing.Span[Any]) -> None:
        with self._lock:
            trace = self._traces.get(span.trace_id)
            logged = trace.spans.pop(span.span_id, None) if trace else None
            if trace is None or logged is None:
                return
            if trace.ends_with == span.span_id:
                del self._traces[span.trace_id]
        error = None
        if span.error is not None:
            error = ": ".join(
                str(each) for each in (span.error["message"], span.error.get("data")) if each
            )
        try:
            _log_contents(logged, span, error)
        finally:
            logged.end(error)
            if isinstance(span.span_data, tracing.AgentSpanData):
                trace.error = error  # The agent that ends last decides how the run ended.
            elif not span.parent_id:
                trace.error = trace.error or error
            if trace.ends_with == span.span_id:
                trace.end(None)

    def force_flush(self) -> None:
        self._store._writer.flush()

    def shutdown(self) -> None:
        self.force_flush()

    def _resume(self, span: tracing.Span[Any]) -> _OpenTrace:
        """A resumed run reattaches to its trace without starting it."""
        resumed = self._open(span.trace_id, "Resumed trace", span.span_id)
        if (trace := tracing.get_current_trace()) and trace.trace_id == span.trace_id:
            tag(resumed.run, getattr(trace, "group_id", None))
        return resumed

    def _open(self, trace_id: str, name: str, ends_with: str | None = None) -> _OpenTrace:
        trace = _OpenTrace(self._store.execution(short_name(name)), ends_with)
        with self._lock:
            self._traces[trace_id] = trace
            oldest = _overflow(self._traces, _MOST_OPEN_TRACES)
        if oldest is not None:
            oldest.end(ABANDONED)
        return trace


def _overflow(entries: OrderedDict[str, _T], most: int) -> _T | None:
    return entries.popitem(last=False)[1] if len(entries) > most else None


def _log_contents(logged: Span, span: tracing.Span[Any], error: str | None) -> None:
    data = span.span_data
    if isinstance(data, tracing.FunctionSpanData):
        arguments: object = data.input
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            arguments = json.loads(data.input or "")
        seconds = None
        if span.started_at and span.ended_at:
            started, ended = map(datetime.fromisoformat, (span.started_at, span.ended_at))
            seconds = max((ended - started).total_seconds(), 0)
        logged.tool_call(
            logged.name, arguments, _storable(data.output), error=error, seconds=seconds
        )
        return
    contents = data.export()
    if isinstance(data, tracing.ResponseSpanData):  # Its export omits the input and the output.
        contents |= {"input": data.input, "output": data.response and data.response.output}
    logged.output = {name: _storable(value) for name, value in contents.items()}


def _storable(value: object) -> object:
    try:
        encode(value)
    except UnsupportedValue:
        return str(value)  # The SDK gives the model this text too.
    return value
