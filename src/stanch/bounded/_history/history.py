"""A conversation that is kept whole in the store, and read a window at a time."""

import contextlib
import inspect
import itertools
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from ..._model.quantities import Size, as_count
from ...guard._loops import off_loop
from .._arguments import required
from .._db.engine import to_key
from .messages import Entry, Role, json_size
from .transcripts import (
    EncodedMessage,
    Transcript,
    TranscriptChanged,
    TranscriptState,
    encode_message,
)
from .windows import WindowLimits, choose_window, split_into_steps, window_limits

T = TypeVar("T")
Summarizer = Callable[[str | None, list[Any]], str | Awaitable[str]]

_SUMMARY_INPUT_BYTES = 200_000  # about 50,000 tokens for one call of the summariser
_SUMMARY_OPENING = "Summary of the conversation so far:\n"


@dataclass(frozen=True)
class _Unsummarized:
    """Messages before position `end` that have left the window and are not yet in the summary."""

    state: TranscriptState
    messages: list[Any]
    end: int


class History:
    """A conversation in a store, made by `store.history(id)`.

    Add messages with `append`, and send `window()` to the model. `len`, indexes, slices and
    iteration cover the whole conversation, as with a list. A History keeps no message in memory, so
    it is cheap to make one for each request.
    """

    def __init__(
        self,
        _id: str,
        _transcript: Transcript,
        _summarize: Summarizer | None,
        _count_tokens: Callable[[Any], int] | None,
        /,
    ) -> None:
        self.id = _id
        self._transcript = _transcript
        self._summarize, self._count_tokens = _summarize, _count_tokens

    def append(self, message: Any) -> None:
        """Store a snapshot of `message`. It is in the store when this returns."""
        self._transcript.append([encode_message(message)])

    async def aappend(self, message: Any) -> None:
        """Like `append`, but does not block the event loop."""
        await off_loop(self._transcript.append, [encode_message(message)])

    def extend(self, messages: Iterable[Any]) -> None:
        """Append all the messages or none. Other writers' messages never come between them."""
        self._transcript.append(_encode_all(messages))

    async def aextend(self, messages: Iterable[Any]) -> None:
        """Like `extend`, but does not block the event loop."""
        await off_loop(self._transcript.append, _encode_all(messages))

    def _extend_once(self, tagged: Iterable[tuple[str, Any]]) -> None:
        """Append each message unless its tag is already stored. Integrations resend messages."""
        self._transcript.append(
            [encode_message(message, tag=to_key(tag, "A message's id")) for tag, message in tagged]
        )

    def _compact(self, messages: Iterable[Any], length: int | None) -> None:
        """Append messages that take the place of all earlier ones in windows. None is deleted.

        Raises TranscriptChanged if `length` is given and is no longer the history's.
        """
        self._transcript.append(_encode_all(messages), compacts=True, at=length)

    def _since_compaction(self, most: int | None) -> list[Any]:
        """Return the newest messages, but none that a compaction has taken the place of."""

        def read(most: int | None) -> list[Any]:
            state = self._transcript.state()
            start = state.start if most is None else max(state.start, state.length - most)
            entries = self._transcript.read(state, range(start, state.length))
            return [each.message for each in entries]

        return _retry_if_changed(read, most)

    def pop(self) -> Any:
        """Remove the newest message and return it. Raises IndexError when there is none."""
        return self._transcript.pop()

    async def apop(self) -> Any:
        """Like `pop`, but does not block the event loop."""
        return await off_loop(self.pop)

    def clear(self) -> None:
        """Delete the whole conversation, and its summary."""
        self._transcript.clear()

    async def aclear(self) -> None:
        """Like `clear`, but does not block the event loop."""
        await off_loop(self.clear)

    def window(
        self, *, turns: int | None = None, tokens: int | None = None, bytes: Size | None = None
    ) -> list[Any]:
        """Return the system messages, any summary, and the newest turns that fit every limit.

        With no limit given, the limit is 50 turns. A tool call is never separated from its results.
        The last user message and the model's last step are included even if they are too large.
        Messages that have newly left the window are first passed to `summarize`, if there is one.
        """
        limits = window_limits(turns, tokens, bytes, self._count_tokens)
        while isinstance(found := _retry_if_changed(self._try_window, limits), _Unsummarized):
            assert self._summarize is not None
            summary = self._summarize(found.state.summary, found.messages)
            if inspect.iscoroutine(summary):
                summary.close()
                raise TypeError("This history's summarize is async. Use `await history.awindow()`.")
            self._save_summary(found, summary)
        return found

    async def awindow(
        self, *, turns: int | None = None, tokens: int | None = None, bytes: Size | None = None
    ) -> list[Any]:
        """Like `window`, but does not block the event loop, and `summarize` may be async."""
        limits = window_limits(turns, tokens, bytes, self._count_tokens)
        while isinstance(
            found := await off_loop(_retry_if_changed, self._try_window, limits), _Unsummarized
        ):
            assert self._summarize is not None
            summary = await off_loop(self._summarize, found.state.summary, found.messages)
            summary = await summary if inspect.isawaitable(summary) else summary
            await off_loop(self._save_summary, found, summary)
        return found

    def tail(self, count: int) -> list[Any]:
        """Return the newest `count` messages, oldest first. A tool result may lack its call."""
        count = as_count(required(count, "count"), "count", least=0)
        return self[-count:] if count else []

    async def atail(self, count: int) -> list[Any]:
        """Like `tail`, but does not block the event loop."""
        return await off_loop(self.tail, count)

    def __len__(self) -> int:
        return self._transcript.state().length

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _retry_if_changed(self._slice, index)
        position = operator.index(index)
        for message in _retry_if_changed(self._slice, slice(position, position + 1 or None)):
            return message
        raise IndexError("history index out of range")

    def __reversed__(self) -> Iterator[Any]:
        return self._messages(slice(None, None, -1))

    def __iter__(self) -> Iterator[Any]:
        """Lazily yield the messages that existed when iteration began, oldest first."""
        return self._messages(slice(None))

    async def __aiter__(self) -> AsyncIterator[Any]:
        messages = iter(self)
        while page := await off_loop(lambda: list(itertools.islice(messages, 16))):
            for message in page:
                yield message

    def __repr__(self) -> str:
        return f"<History {self.id!r}>"

    def _slice(self, part: slice) -> list[Any]:
        return list(self._messages(part))

    def _messages(self, part: slice) -> Iterator[Any]:
        state = self._transcript.state()
        wanted = range(state.length)[part]
        unbroken = range(wanted.start, wanted.stop, 1 if wanted.step > 0 else -1)
        entries = self._transcript.read(state, unbroken)
        for entry in itertools.islice(entries, 0, None, abs(wanted.step)):
            yield entry.message

    def _try_window(self, limits: WindowLimits) -> list[Any] | _Unsummarized:
        """Return the window, or the messages that must be summarised before it can be built."""
        state = self._transcript.state()
        pinned = self._transcript.pinned_entries(state)
        newest_first, again = itertools.tee(
            self._transcript.read(state, range(state.start, state.length)[::-1])
        )
        window = choose_window(newest_first, pinned, limits)
        if state.summary and len(window.entries) < state.length - state.start:
            # The summary takes the user's role, the only one that every provider accepts here.
            summary = {"role": "user", "content": _SUMMARY_OPENING + state.summary}
            window = choose_window(again, [Entry(-1, summary, Role.USER), *pinned], limits)
            first, *rest = window.entries
            system = list(itertools.takewhile(lambda each: each.role is Role.SYSTEM, rest))
            entries = [*system, first, *rest[len(system) :]]
        else:
            entries = window.entries
        if self._summarize and (
            unsummarized := self._next_to_summarize(state, window.unbroken_from or 0)
        ):
            return unsummarized
        return [each.message for each in entries]

    def _next_to_summarize(self, state: TranscriptState, end: int) -> _Unsummarized | None:
        """Return the next unsummarised messages before `end`, cut between steps if too large."""
        entries: list[Entry] = []
        size_bytes = 0
        for entry in self._transcript.read(state, range(max(state.summarized, state.start), end)):
            if entry.role is Role.SYSTEM:
                continue
            entries.append(entry)
            size_bytes += json_size(entry.message)
            if size_bytes > _SUMMARY_INPUT_BYTES:
                step = next(split_into_steps(reversed(entries)))
                if len(step) < len(entries):
                    entries, end = entries[: -len(step)], step[0].position
                    break
        return _Unsummarized(state, [each.message for each in entries], end) if entries else None

    def _save_summary(self, unsummarized: _Unsummarized, summary: object) -> None:
        if not isinstance(summary, str):
            raise TypeError(f"summarize must return a string, not {type(summary).__name__}.")
        self._transcript.save_summary(unsummarized.state, summary, unsummarized.end)


def _encode_all(messages: Iterable[Any]) -> list[EncodedMessage]:
    if isinstance(messages, Mapping | str):
        raise TypeError("extend takes a list of messages. Use append for one message.")
    return [encode_message(message, f"messages[{at}]") for at, message in enumerate(messages)]


def _retry_if_changed(read: Callable[[Any], T], argument: object) -> T:
    """Return `read(argument)`, starting again if messages are removed during the read."""
    for _ in range(20):
        with contextlib.suppress(TranscriptChanged):
            return read(argument)
    return read(argument)
