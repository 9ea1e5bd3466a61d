"""Choose the newest messages that fit some limits and still form a valid conversation.

A window is the system messages and then whole turns. When even the newest turn does not fit, the
window has that turn's user message and its newest steps. A step is one response of the model, with
its reasoning, its tool calls and all their results, and is never split. The smallest window (the
system messages, the last user message and the last step) is returned even when it is over the
limits.

Messages are never changed, and a transcript that was invalid already is not repaired.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..._model.quantities import Size, as_bytes, as_count
from .messages import Entry, Role, estimate_tokens, is_compaction, json_size

DEFAULT_TURNS = 50
MAX_OPENING_SYSTEM_MESSAGES = 16
MAX_CALL_DISTANCE = 1000  # the search for a result's call goes back this many messages


@dataclass(frozen=True)
class WindowLimits:
    turns: int | None = None
    tokens: int | None = None
    size_bytes: int | None = None
    count_tokens: Callable[[Any], int] = estimate_tokens


def window_limits(
    turns: int | None,
    tokens: int | None,
    size: Size | None,
    count_tokens: Callable[[Any], int] | None = None,
) -> WindowLimits:
    if turns is None and tokens is None and size is None:
        turns = DEFAULT_TURNS
    return WindowLimits(
        as_count(turns, "turns"),
        as_count(tokens, "tokens"),
        as_bytes(size, "bytes"),
        count_tokens or estimate_tokens,
    )


@dataclass(frozen=True)
class Window:
    entries: list[Entry]
    # The window has every message from this position on. None for an empty conversation.
    unbroken_from: int | None


def window_of(entries: Sequence[Entry], limits: WindowLimits) -> Window:
    """Return the window of a conversation that is all in memory. `entries` is oldest first."""
    system = [each for each in entries if each.role is Role.SYSTEM]
    last_user = [each for each in entries if each.role is Role.USER][-1:]
    return choose_window(reversed(entries), [*pinned_system_messages(system), *last_user], limits)


def pinned_system_messages(system: Sequence[Entry]) -> list[Entry]:
    """Return the system messages that all windows keep.

    These are the first consecutive ones, the last, and the latest compaction item.
    """
    opening = system[:MAX_OPENING_SYSTEM_MESSAGES]
    run = [each for at, each in enumerate(opening) if each.position == system[0].position + at]
    compactions = [each for each in system if is_compaction(each.message)]
    for latest in (*compactions[-1:], *system[-1:]):
        if all(latest.message != each.message for each in run):
            run.append(latest)
    return run


def choose_window(
    newest_first: Iterable[Entry], pinned: Iterable[Entry], limits: WindowLimits
) -> Window:
    """Return the `pinned` entries and as many of the newest messages as fit the limits.

    `pinned` holds the pinned system messages and the last user message. `newest_first` is consumed
    only a little further back than the window goes.
    """
    chosen = {each.position: each for each in pinned}
    budget = _Budget(limits)
    budget.spend(chosen.values())
    turn: list[Entry] = []
    turns, start = 0, None
    for step in split_into_steps(newest_first):
        budget.spend(each for each in step if each.position not in chosen)
        if budget.is_overspent and (turn or turns):
            if turns:
                turn = []
            break
        turn += reversed(step)
        if step[0].role is Role.USER:
            chosen.update((each.position, each) for each in turn)
            turn, turns, start = [], turns + 1, step[0].position
            if turns == limits.turns:
                break
    if turn:
        chosen.update((each.position, each) for each in turn)
        start = turn[-1].position
    return Window([chosen[position] for position in sorted(chosen)], start)


def split_into_steps(newest_first: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Yield the runs of messages that must stay together, newest run first, each oldest first."""
    source = iter(newest_first)
    older_entries: deque[Entry] = deque(itertools.islice(source, 1))

    def is_called(name: str) -> bool:
        if any(name in each.calls for each in itertools.islice(older_entries, MAX_CALL_DISTANCE)):
            return True
        while len(older_entries) < MAX_CALL_DISTANCE and (older := next(source, None)) is not None:
            older_entries.append(older)
            if name in older.calls:
                return True
        return False

    step: list[Entry] = []
    unmatched_results: set[str] = set()
    while older_entries:
        entry = older_entries.popleft()
        if not older_entries:
            older_entries.extend(itertools.islice(source, 1))
        step.append(entry)
        unmatched_results -= entry.calls
        unmatched_results.update(name for name in entry.results - entry.calls if is_called(name))
        if not older_entries or not (unmatched_results or _is_same_step(older_entries[0], entry)):
            yield step[::-1]
            step = []


def _is_same_step(before: Entry, entry: Entry) -> bool:
    if entry.role is Role.RESULT:
        return True
    return entry.role is before.role is Role.MODEL and (entry.is_fragment or before.is_fragment)


class _Budget:
    def __init__(self, limits: WindowLimits) -> None:
        self._limits = limits
        self._tokens = self._size_bytes = 0
        self.is_overspent = False

    def spend(self, entries: Iterable[Entry]) -> None:
        limits = self._limits
        for entry in entries:
            if limits.tokens is not None:
                self._tokens += limits.count_tokens(entry.message)
                self.is_overspent |= self._tokens > limits.tokens
            if limits.size_bytes is not None:
                self._size_bytes += json_size(entry.message) + len(", ")
                self.is_overspent |= self._size_bytes > limits.size_bytes
