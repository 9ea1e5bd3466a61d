"""Run a generator inside a span that is current only while the generator's own code runs.

A plain `with` around the loop would make the span the parent of whatever its consumer does between
items.
"""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import context, trace

OpenSpan = Callable[[], AbstractContextManager[trace.Span]]


class _Scope:
    """A generator's OpenTelemetry context, saved at each yield so its open spans stay current."""

    def __init__(self, span: trace.Span) -> None:
        self._context = trace.set_span_in_context(span)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        token = context.attach(self._context)
        try:
            yield
        finally:
            self._context = context.get_current()
            context.detach(token)


class _Delegate:
    """Runs each step of a generator in its scope. `yield from` drives it like the generator."""

    def __init__(self, generator: Generator[Any, Any, Any], scope: _Scope) -> None:
        self._generator = generator
        self._scope = scope

    def __iter__(self) -> "_Delegate":
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: object) -> Any:
        with self._scope.resumed():
            return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        with self._scope.resumed():
            return self._generator.throw(*error)

    def close(self) -> None:
        with self._scope.resumed():
            self._generator.close()


def within_generator(function: Callable[..., Any], open_span: OpenSpan) -> Callable[..., Any]:
    def wrapper(*arguments: object, **keywords: object) -> Generator[Any, Any, Any]:
        with open_span() as span:
            return (yield from _Delegate(function(*arguments, **keywords), _Scope(span)))

    return wrapper


def within_async_generator(function: Callable[..., Any], open_span: OpenSpan) -> Callable[..., Any]:
    async def wrapper(*arguments: object, **keywords: object) -> AsyncGenerator[Any, Any]:
        with open_span() as span:
            generator, scope = function(*arguments, **keywords), _Scope(span)
            step = _first_step(generator)
            while True:
                try:
                    with scope.resumed():
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except GeneratorExit:
                    with scope.resumed():
                        await generator.aclose()
                    raise
                except BaseException as error:
                    step = generator.athrow(error)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the generator from the event loop, or the loop would race the wrapper to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
