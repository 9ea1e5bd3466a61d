"""An execution as it is read back. Sequences are lazy, and values are fetched on access."""

import heapq
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, Self, TypeVar, cast

from ...guard._loops import each_off_loop
from .._db.database import Database
from .._db.engine import Row, from_text, to_key
from .file_outputs import files_in
from .keys import keys_of
from .liveness import is_alive
from .reader import LocatedEvent, LogReader, PrunedError
from .spill_list import SpillList
from .tables import NO_SPAN, PLACES_PER_BATCH, CallEvent, SpanEvent

T = TypeVar("T")

_ROWS_PER_FETCH = 200
_EXECUTIONS = """
    SELECT number, id, name, status, started, ended, error, owner, seen, {now}, preview_chars,
        pruned_batches, spans, tool_calls,
        bytes + (SELECT coalesce(sum(bytes), 0) FROM stanch_blob_uses WHERE execution = run.number)
    FROM stanch_executions AS run
"""


class _lazy(Generic[T]):
    """A property that is fetched on each access, unless `_fetched` has put it on the instance."""

    def __init__(self, fetch: Callable[[Any], T]) -> None:
        self._fetch = fetch
        self.__doc__ = fetch.__doc__

    def __get__(self, instance: object, owner: object = None) -> T:
        return cast(T, self) if instance is None else self._fetch(instance)


def find_executions(
    database: Database, condition: str = "", *parameters: object
) -> Iterator["PastExecution"]:
    """Yield the matching executions, newest first. `condition` is SQL that starts with AND."""
    before = 2**62
    while rows := database.rows_with_now(
        f"""{_EXECUTIONS} WHERE id IS NOT NULL AND number < ? {condition}
        ORDER BY number DESC LIMIT {_ROWS_PER_FETCH}""",
        (before, *parameters),
    ):
        yield from (PastExecution(database, row) for row in rows)
        before = rows[-1][0]


class PastExecution:
    """A run as it is read back. `status` is "running", "completed", "failed" or "interrupted".

    The attributes describe the run when it was loaded. The methods also see later entries.
    """

    def __init__(self, _database: Database, _row: Row, /) -> None:
        number, id, name, status, started, ended, error, process, seen, now, *rest = _row
        preview_chars, pruned_batches, span_count, call_count, stored_bytes = rest
        if status == "running" and not is_alive(process, now - seen):
            # Read the row again: the process may have ended the run and exited just now.
            query = "SELECT status, ended, error FROM stanch_executions WHERE number = ?"
            status, ended, error = (_database.rows(query, (number,)) or [(status, None, None)])[0]
            if status == "running":
                status, ended = "interrupted", seen
        self._reader = LogReader(_database, number, preview_chars)
        self.id: str = id
        self.name = from_text(name)
        self.status: str = status
        self.error = _text(error)
        self.started_at = datetime.fromtimestamp(started, UTC)
        self.seconds: float | None = ended and ended - started
        self.is_pruned: bool = pruned_batches > 0
        self.span_count: int = span_count
        self.tool_call_count: int = call_count
        self.stored_bytes = int(stored_bytes)

    def spans(self) -> Iterator["PastSpan"]:
        """Iterate over all the run's spans, at every depth, in the order in which they started."""
        yield from self._spans("")
        self._reader.check_exists()

    def tool_calls(self) -> Iterator["ToolCall"]:
        """Iterate over all the run's tool calls, in the order in which they were logged."""
        for located in self._reader.events():
            if isinstance(located.event, CallEvent):
                yield ToolCall(self._reader, located, located.event)

    def files(self) -> Iterator[dict[str, Any]]:
        """Iterate over the file objects in outputs, results and lists' items, each id once.

        A file object is a dict with a string `id`, `name` and `key`. It also has a numeric `size`
        or a string `url`, or else sits in a list named `files` or `attachments`.
        """
        return files_in(self._outputs())

    def aspans(self) -> AsyncIterator["PastSpan"]:
        """Like `spans`, for `async for`. Values are fetched ahead, so using them never blocks."""
        return each_off_loop(span._fetched() for span in self.spans())

    def atool_calls(self) -> AsyncIterator["ToolCall"]:
        """Like `tool_calls`, for `async for`. Values are fetched ahead, as in `aspans`."""
        return each_off_loop(call._fetched() for call in self.tool_calls())

    def afiles(self) -> AsyncIterator[dict[str, Any]]:
        """Like `files`, but does not block the event loop."""
        return each_off_loop(self.files())

    def list(self, name: str) -> SpillList[Any]:
        """Return the run's list called `name`, read-only. An unknown name gives an empty list."""
        return SpillList._of_past(self._reader, to_key(name, "A list's name"))

    def list_names(self) -> Iterator[str]:
        """Iterate over the names of the run's lists that have items, sorted by name."""
        return map(from_text, self._reader.list_names())

    def keys(self) -> Sequence[str]:
        """Return the keys that the run is tagged with, as text, sorted."""
        return keys_of(self._reader.database, self._reader.execution)

    def _outputs(self) -> Iterator[object]:
        for located in self._reader.events():
            if located.event.ended:
                with suppress(PrunedError):  # a running execution may be pruned during the read
                    yield self._reader.value(located, -1, plain=True)
        for name in self.list_names():
            yield from self.list(name)._values(plain=True)

    def _spans(self, condition: str, *parameters: object) -> Iterator["PastSpan"]:
        place = 0
        while rows := self._reader.database.rows(
            f"""SELECT place, end_place, id, parent, depth, name, kind, started, ended, error
            FROM stanch_spans AS span WHERE execution = ? AND place > ? {condition}
            ORDER BY place LIMIT {_ROWS_PER_FETCH}""",
            (self._reader.execution, place, *parameters),
        ):
            for place, end_place, *fields in rows:
                yield PastSpan(self, SpanEvent(*fields), place, end_place)
            if len(rows) < _ROWS_PER_FETCH:
                return

    def _calls_of(self, span: int) -> Iterator["ToolCall"]:
        batch = 0
        while rows := self._reader.database.rows(
            f"""SELECT batch FROM stanch_calls WHERE execution = ? AND span = ? AND batch > ?
            ORDER BY batch LIMIT {_ROWS_PER_FETCH}""",
            (self._reader.execution, span, batch),
        ):
            for (batch,) in rows:
                for located in self._reader.calls_of(batch).get(span, ()):
                    assert isinstance(located.event, CallEvent)
                    yield ToolCall(self._reader, located, located.event)
            if len(rows) < _ROWS_PER_FETCH:
                return

    def _tree(self, depth: int | None = None) -> Iterator[tuple[int, "PastSpan | ToolCall"]]:
        """Yield (level, span or call), depth first. A span whose parent was pruned is a root."""

        def merged(spans: Iterator[PastSpan], parent: int) -> Iterator[PastSpan | ToolCall]:
            both: list[Iterator[PastSpan | ToolCall]] = [spans, self._calls_of(parent)]
            return heapq.merge(*both, key=lambda each: each._place)

        roots = self._spans(
            """AND NOT EXISTS (SELECT 1 FROM stanch_spans
            WHERE execution = span.execution AND id = span.parent)"""
        )
        stack = [merged(roots, NO_SPAN)]
        while stack:
            for node in stack[-1]:
                yield len(stack) - 1, node
                if isinstance(node, PastSpan) and len(stack) != depth:
                    stack.append(merged(node.children(), node._number))
                    break
            else:
                stack.pop()

    def _events(self, after_batch: int) -> Iterator[tuple[int, "PastSpan | ToolCall"]]:
        """Yield (batch, span or call) as logged. A span appears at its start and at its end."""
        for located in self._reader.events(after_batch):
            batch, event = located.place // PLACES_PER_BATCH, located.event
            if isinstance(event, CallEvent):
                yield batch, ToolCall(self._reader, located, event)
            else:
                yield batch, PastSpan(self, event, 0, located.place if event.ended else None)

    def __repr__(self) -> str:
        return f"<PastExecution {self.id} {self.name!r}, {self.status}>"


class PastSpan:
    """A span as it is read back. Its values are fetched each time they are asked for."""

    def __init__(
        self, _run: PastExecution, _event: SpanEvent, _place: int, _end_place: int | None, /
    ) -> None:
        self._run, self._number = _run, _event.span
        self._place, self._end_place = _place, _end_place
        self.id = f"{_event.span:016x}"
        self.parent_id = _span_id(_event.parent)
        self.depth = _event.depth
        self.name = from_text(_event.name)
        self.kind = _text(_event.kind)
        self.error = _text(_event.error)
        self.started_at = datetime.fromtimestamp(_event.started, UTC)
        self.seconds = _event.ended and _event.ended - _event.started
        if _event.ended:
            self.status = "completed" if _event.error is None else "failed"
        else:
            self.status = "running" if _run.status == "running" else "interrupted"

    @_lazy
    def input(self) -> Any:
        """The input that the span was started with."""
        return self._value(self._place)

    @_lazy
    def output(self) -> Any:
        """The span's output, or None if the span has not ended."""
        return self._value(self._end_place)

    @_lazy
    def preview(self) -> str:
        """The start of the output's text or JSON, or "" if the span has not ended."""
        reader = self._run._reader
        return reader.preview(reader.event_at(self._end_place), 0) if self._end_place else ""

    def _value(self, place: int | None) -> Any:
        reader = self._run._reader
        return reader.value(reader.event_at(place), 0) if place else None

    def _fetched(self) -> Self:
        for name in ("input", "output", "preview"):
            with suppress(PrunedError):
                vars(self)[name] = getattr(self, name)
        return self

    def children(self) -> Iterator["PastSpan"]:
        """Iterate over the spans directly inside this one, in the order in which they started."""
        return self._run._spans("AND parent = ?", self._number)

    def tool_calls(self) -> Iterator["ToolCall"]:
        """Iterate over this span's own tool calls, without those of its children."""
        return self._run._calls_of(self._number)

    def __repr__(self) -> str:
        return f"<PastSpan {self.name!r}, {self.status}>"


class ToolCall:
    """A tool call as it is read back. Its values are fetched each time they are asked for."""

    def __init__(self, _reader: LogReader, _located: LocatedEvent, _event: CallEvent, /) -> None:
        self._reader, self._located, self._place = _reader, _located, _located.place
        self._started = _event.ended - (_event.seconds or 0)
        self._depth = _event.depth
        self.span_id = _span_id(_event.span)
        self.name = from_text(_event.name)
        self.error = _text(_event.error)
        self.seconds = _event.seconds

    @property
    def started_at(self) -> datetime:
        """When the call started: `seconds` before it was logged, if `seconds` was given."""
        return datetime.fromtimestamp(self._started, UTC)

    @_lazy
    def arguments(self) -> Any:
        """The arguments that the tool was given."""
        return self._reader.value(self._located, 0)

    @_lazy
    def result(self) -> Any:
        """The whole result that the tool returned."""
        return self._reader.value(self._located, 1)

    @_lazy
    def preview(self) -> str:
        """The start of the result if that is a string, or else the start of its JSON."""
        return self._reader.preview(self._located, 1)

    def _fetched(self) -> Self:
        vars(self).update(arguments=self.arguments, result=self.result, preview=self.preview)
        return self

    def __repr__(self) -> str:
        return f"<ToolCall {self.name!r}>"


def _span_id(number: int) -> str | None:
    return None if number == NO_SPAN else f"{number:016x}"


def _text(stored: str | None) -> str | None:
    return stored and from_text(stored)
