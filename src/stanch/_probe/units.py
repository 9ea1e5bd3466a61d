"""Mark units of work, so that rates are per request rather than per second."""

from __future__ import annotations

import sys
from _contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

_MARKED = 0  # the kind of unit, as in _native/probe/control.h

# The current unit. A task inherits the entry and may outlive the unit, whose depth is then 0.
# The probe may be another version of stanch, and reads `_current` and `depth` by these names.
_current: ContextVar[_Entry | None] = ContextVar("stanch_unit", default=None)


class _Entry:
    __slots__ = ("depth", "ticket")

    def __init__(self, handler: object) -> None:
        self.depth = 0
        enter = getattr(_probe(), "enter_unit", None)
        self.ticket: object = enter(_MARKED, handler) if enter else None

    def end(self) -> None:
        self.ticket = None
        if (probe := _probe()) is not None:
            probe.end_unit()


class unit:
    """One request, turn or job. Use it in `with` or `async with`, or to decorate a function.

    A unit counts when it ends, by an exception too. One inside another does not count again.
    In a process that stanch is not watching, it does nothing.
    """

    def __new__(cls, *arguments: object) -> unit:
        if arguments:
            raise TypeError("stanch.unit takes no arguments; as a decorator, write @stanch.unit()")
        return super().__new__(cls)

    def __enter__(self) -> None:
        _enter(None)

    def __exit__(self, *exception: object) -> None:
        entry = _current.get()
        if entry is not None and entry.depth:
            entry.depth -= 1
            if not entry.depth:
                entry.end()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __call__(self, function: Function) -> Function:
        import functools
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"@stanch.unit() cannot tell when the generator {function.__qualname__} is done; "
                "put `with stanch.unit():` around the code that consumes it"
            )

        def plain(*arguments: object, **keywords: object) -> object:
            _enter(function)
            try:
                return function(*arguments, **keywords)
            finally:
                self.__exit__()

        async def awaiting(*arguments: object, **keywords: object) -> object:
            _enter(function)
            try:
                return await function(*arguments, **keywords)
            finally:
                self.__exit__()

        wrapper = awaiting if inspect.iscoroutinefunction(function) else plain
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]


def _enter(handler: object) -> None:
    entry = _current.get()
    if entry is None or not entry.depth:
        entry = _Entry(handler)
        _current.set(entry)
    entry.depth += 1


def _probe() -> Any:
    """The probe may come from another copy of stanch, so its module is looked up by name."""
    return sys.modules.get("_stanch._probe.watch")
