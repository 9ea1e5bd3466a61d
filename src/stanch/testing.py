"""Fail a test when a function leaks: `assert_no_leak`, and the pytest marker `no_leak`.

This module is also a pytest plugin, so it imports next to nothing until it is used.
"""

from __future__ import annotations

import functools
import inspect
import logging
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from ._model.quantities import Size

__all__ = ["assert_no_leak"]

_FEWEST_UNITS = 20

# So that the plugin can fail a test that forgot its `await`.
_unawaited: list[Coroutine[Any, Any, None]] = []


@overload
def assert_no_leak(  # type: ignore[overload-overlap]
    step: Callable[[], Awaitable[object]],
    *,
    units: int | None = None,
    max_growth_per_unit: Size | None = None,
) -> Awaitable[None]: ...
@overload
def assert_no_leak(
    step: Callable[[], object], *, units: int | None = None, max_growth_per_unit: Size | None = None
) -> None: ...
def assert_no_leak(
    step: Callable[[], object], *, units: int | None = None, max_growth_per_unit: Size | None = None
) -> Awaitable[None] | None:
    """Call `step` again and again in this process, and raise AssertionError with the finding if it leaks.

    `units` and `max_growth_per_unit` are as for `stanch check`. An inconclusive run fails too. In an
    async test with an async step, await the result; elsewhere an async step gets a loop of its own.
    """
    __tracebackhide__ = True
    import asyncio

    from ._model.quantities import as_bytes, as_count

    if not callable(step):
        raise TypeError(
            f"step must be a function, not {type(step).__name__}; pass it without calling it."
        )
    judging = _judging(
        getattr(step, "__qualname__", type(step).__name__).rpartition("<locals>.")[2],
        as_count(units, "units", least=_FEWEST_UNITS),
        as_bytes(max_growth_per_unit, "max_growth_per_unit"),
    )
    if asyncio._get_running_loop() is None:
        with judging as calls:
            calls.call(step)
        return None
    # Only a call shows whether a lambda is async.
    first = [step()]
    if not inspect.isawaitable(first[0]) and not inspect.isasyncgen(first[0]):
        del first
        with judging as calls:
            calls.call(step)
        return None
    _unawaited.append(pending := _on_this_loop(judging, step, first))
    del _unawaited[:-16]
    return pending


async def _on_this_loop(judging: Any, step: Callable[[], object], first: list[object]) -> None:
    __tracebackhide__ = True
    with judging as calls:
        await calls.call_on_loop(step, first)


@contextmanager
def _judging(name: str, units: int | None, tolerance: int | None) -> Iterator[Any]:
    __tracebackhide__ = True
    try:
        from ._probe import calls
        from ._probe.targets import Unusable
        from ._probe.trial import Trial
    except ImportError:
        raise RuntimeError(
            "assert_no_leak needs stanch's C core, which this Python lacks; stanch doctor says why."
        ) from None
    try:
        with _without_pytests_records(), Trial(name, units, tolerance) as trial:
            yield calls
    except Unusable as problem:
        raise TypeError(
            f"step must be callable without arguments, but {problem.args[1]}."
        ) from None
    outcome = trial.outcome
    if "error" in outcome:
        raise RuntimeError(f"Stanch could not judge {name}. {outcome['error']}")
    if not outcome["has_passed"]:
        raise AssertionError(outcome["text"])


@contextmanager
def _without_pytests_records() -> Iterator[None]:
    """pytest keeps every log record and warning of a test, which is its leak and not the step's."""
    root = logging.getLogger()
    handlers = [each for each in root.handlers if type(each).__module__ == "_pytest.logging"]
    levels = [each.level for each in handlers]
    show, warnings.showwarning = warnings.showwarning, lambda *arguments, **keywords: None
    for handler in handlers:
        handler.setLevel(2 * logging.CRITICAL)
    try:
        yield
    finally:
        warnings.showwarning = show
        for handler, level in zip(handlers, levels, strict=True):
            handler.setLevel(level)


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers",
        "no_leak(units=None, max_growth_per_unit=None): run the test's body again and again, and fail "
        "if it leaks.",
    )


def pytest_runtest_call(item: Any) -> Generator[None, None, None]:
    __tracebackhide__ = True
    marker, test = item.get_closest_marker("no_leak"), getattr(item, "obj", None)
    if marker is not None:
        if marker.args:
            raise TypeError("no_leak takes keywords only, as in no_leak(units=200).")
        item.obj = _repeated(test, marker.kwargs)
    try:
        yield
    finally:
        if marker is not None:
            item.obj = test
        forgotten = [
            each for each in _unawaited if inspect.getcoroutinestate(each) == "CORO_CREATED"
        ]
        _unawaited.clear()
    if forgotten:
        for each in forgotten:
            each.close()
        raise AssertionError(
            "Nothing was checked: in an async test, write `await assert_no_leak(step)`."
        )


# As pytest.hookimpl(wrapper=True) would, without importing pytest for those who use unittest.
vars(pytest_runtest_call)["pytest_impl"] = {"wrapper": True}


def _repeated(test: Any, options: dict[str, Any]) -> Any:
    def step_of(arguments: Any, fixtures: Any) -> Any:
        return functools.update_wrapper(functools.partial(test, *arguments, **fixtures), test)

    def plain(*arguments: object, **fixtures: object) -> None:
        __tracebackhide__ = True
        assert_no_leak(step_of(arguments, fixtures), **options)

    async def awaiting(*arguments: object, **fixtures: object) -> None:
        __tracebackhide__ = True
        await assert_no_leak(step_of(arguments, fixtures), **options)

    return functools.wraps(test)(awaiting if inspect.iscoroutinefunction(test) else plain)
