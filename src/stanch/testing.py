"""Fail a test when a function leaks: `assert_no_leak`, and the pytest marker `no_leak`.

This module is also a pytest plugin, so it imports next to nothing until it is used.
"""

from __future__ import annotations

import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from ._model.quantities import Size
    from ._probe.check.in_process_check import InProcessCheck

__all__ = ["assert_no_leak"]

_FEWEST_UNITS = 20
_FIXTURES = "<fixture>"

_running_tests: list[Any] = []
# Coroutines that `assert_no_leak` returned, kept so the plugin can fail a test that omits `await`.
_unawaited: list[Coroutine[Any, Any, None]] = []


@overload
def assert_no_leak(  # type: ignore[overload-overlap]
    step: Callable[[], Awaitable[object]],
    *,
    units: int | None = None,
    max_growth_per_unit: Size | None = None,
    max_peak: Size | None = None,
) -> Awaitable[None]: ...
@overload
def assert_no_leak(
    step: Callable[[], object],
    *,
    units: int | None = None,
    max_growth_per_unit: Size | None = None,
    max_peak: Size | None = None,
) -> None: ...
def assert_no_leak(
    step: Callable[[], object],
    *,
    units: int | None = None,
    max_growth_per_unit: Size | None = None,
    max_peak: Size | None = None,
) -> Awaitable[None] | None:
    """Call `step` repeatedly in this process. If it leaks, raise AssertionError with the finding.

    `units`, `max_growth_per_unit` and `max_peak` are as for `stanch check`. An inconclusive run fails
    too. In an async test, await the result if `step` is async. Elsewhere it gets its own loop.
    """
    __tracebackhide__ = True
    import asyncio

    from ._model.quantities import as_bytes, as_count

    if not callable(step):
        raise TypeError(
            f"step must be a function, not {type(step).__name__}; pass it without calling it."
        )
    name = getattr(step, "__qualname__", type(step).__name__).rpartition("<locals>.")[2]
    calls = as_count(units, "units", least=_FEWEST_UNITS)
    tolerance = as_bytes(max_growth_per_unit, "max_growth_per_unit")
    peak = as_bytes(max_peak, "max_peak")
    try:
        from ._probe.check.in_process_check import InProcessCheck
    except ImportError:
        raise RuntimeError(
            "assert_no_leak needs stanch's C core, which this Python lacks; stanch doctor says why."
        ) from None
    check = InProcessCheck(name, calls, tolerance, peak)
    # Inside an event loop, call the step once: only its result shows whether a lambda is async.
    first = [step()] if asyncio._get_running_loop() else []
    if first and (inspect.isawaitable(first[0]) or inspect.isasyncgen(first[0])):
        _unawaited.append(pending := _on_this_loop(check, step, first))
        del _unawaited[:-16]
        return pending
    done = len(first)
    first.clear()
    with _without_pytests_records(), _with_fixtures_by_name():
        check.run(step, done)
    _conclude(check)
    if loop := asyncio._get_running_loop():  # the check is over, but the test may await it
        finished: asyncio.Future[None] = loop.create_future()
        finished.set_result(None)
        return finished
    return None


async def _on_this_loop(
    check: InProcessCheck, step: Callable[[], object], first: list[object]
) -> None:
    __tracebackhide__ = True
    with _without_pytests_records(), _with_fixtures_by_name():
        await check.run_on_this_loop(step, first)
    _conclude(check)


def _conclude(check: InProcessCheck) -> None:
    __tracebackhide__ = True
    outcome = check.outcome
    if "error" in outcome:
        raise RuntimeError(f"Stanch could not judge the step. {outcome['error']}")
    if not outcome["has_passed"]:
        raise AssertionError(outcome["text"])


@contextmanager
def _with_fixtures_by_name() -> Iterator[None]:
    """Put the test's fixtures in a module, so that a holder reads `<fixture>.name`.

    A holder's path starts at the nearest global, and would otherwise run through pytest's session.
    """
    module = sys.modules[_FIXTURES] = ModuleType(_FIXTURES)
    for item in _running_tests:
        module.__file__ = str(item.path)
        for name, value in getattr(item, "funcargs", {}).items():
            if not type(value).__module__.startswith("_pytest"):
                setattr(module, name, value)
    try:
        yield
    finally:
        sys.modules.pop(_FIXTURES, None)


@contextmanager
def _without_pytests_records() -> Iterator[None]:
    """Stop pytest from keeping log records and warnings, which would look like a leak."""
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
        "no_leak(units=None, max_growth_per_unit=None, max_peak=None): run the test's body again and "
        "again, and fail if it leaks, or if one run needs more memory than max_peak.",
    )


def pytest_runtest_call(item: Any) -> Generator[None, None, None]:
    __tracebackhide__ = True
    marker, test = item.get_closest_marker("no_leak"), getattr(item, "obj", None)
    repeated: list[object] = []
    if marker is not None:
        if marker.args:
            raise TypeError("no_leak takes keywords only, as in no_leak(units=200).")
        item.obj = _repeated(test, marker.kwargs, repeated)
        if hasattr(item.instance, "_testMethodName"):  # unittest looks an async method up by itself
            setattr(item.instance, item.name, item.obj)
    _running_tests.append(item)
    try:
        yield
    finally:
        _running_tests.remove(item)
        if marker is not None:
            item.obj = test
        forgotten = [
            each for each in _unawaited if inspect.getcoroutinestate(each) == "CORO_CREATED"
        ]
        _unawaited.clear()
    # pytest stores a unittest case's skip or failure on the item, instead of raising it here.
    has_outcome = bool(getattr(item, "_excinfo", None))
    if marker is not None and not repeated and not has_outcome:
        raise AssertionError(
            "Nothing was checked: no_leak cannot repeat this test. Use assert_no_leak."
        )
    if forgotten:
        for each in forgotten:
            each.close()
        raise AssertionError(
            "Nothing was checked: in an async test, write `await assert_no_leak(step)`."
        )


# This does what pytest.hookimpl(wrapper=True) does, without making users of unittest import pytest.
vars(pytest_runtest_call)["pytest_impl"] = {"wrapper": True}


def _repeated(test: Any, options: dict[str, Any], repeated: list[object]) -> Any:
    """Wrap `test` in `assert_no_leak`. Each run of the wrapper appends to `repeated`."""

    def step_of(arguments: Any, fixtures: Any) -> Any:
        repeated.append(test)
        return functools.update_wrapper(functools.partial(test, *arguments, **fixtures), test)

    def plain(*arguments: object, **fixtures: object) -> None:
        __tracebackhide__ = True
        assert_no_leak(step_of(arguments, fixtures), **options)

    async def awaiting(*arguments: object, **fixtures: object) -> None:
        __tracebackhide__ = True
        await assert_no_leak(step_of(arguments, fixtures), **options)

    return functools.wraps(test)(awaiting if inspect.iscoroutinefunction(test) else plain)
