"""Log an MCP client's tool calls, and keep oversized results out of the conversation.

async with StanchClient(Client(server), store) as client: ...
"""

# ruff: noqa: E402
from . import _extras

_extras.require("mcp")

import contextlib
import hashlib
import json
import logging
import re
import time
from typing import Any, Self

from mcp import Client, ClientSession, types

from .._model.errors import StanchError
from .._model.quantities import as_count
from ..bounded._arguments import database_of, required
from ..bounded._errors import NotFound
from ..bounded._log.execution import Execution, current_span
from ..bounded._log.keys import stored_key
from ..bounded._store import Store
from ..guard._loops import off_loop
from ._names import short_name

__all__ = ["StanchClient"]

_log = logging.getLogger("stanch")
_NOTE_CHARS = 250
_HANDLE = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})")
_READER = types.Tool(
    name="read_tool_result",
    description="Read more of a tool result that was cut short. Its last line gives the handle.",
    input_schema={
        "type": "object",
        "properties": {
            "handle": {"type": "string"},
            "start": {"type": "integer", "description": "The first character to read, from 0."},
            "length": {"type": "integer", "description": "By default, as many characters as fit."},
        },
        "required": ["handle", "start"],
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class StanchClient:
    """Wraps a `Client` or `ClientSession`, whose other methods it passes through.

    A call is logged under the current span if that is in `store`, or else in an execution called
    `name` that this wrapper starts. A result's text is cut to `max_chars`, and then ends in a
    handle. The tool `read_tool_result`, which `list_tools` adds, reads the rest by that handle.
    The executions that it logs to are tagged with `key`, for `store.forget`.
    """

    def __init__(
        self,
        client: Client | ClientSession,
        store: Store,
        *,
        max_chars: int = 10_000,
        name: str = "mcp",
        key: object = None,
    ) -> None:
        database_of(store)
        self._client: Any = client
        self._store, self._name = store, name
        self._key = key
        if key is not None:
            stored_key(key)
        self._max_chars = as_count(
            required(max_chars, "max_chars"), "max_chars", least=2 * _NOTE_CHARS
        )
        self._own_run: Execution | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._client, name)

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> Any:
        try:
            return await self._client.__aexit__(*exception)
        finally:
            await self._end(exception[1])

    async def aclose(self) -> None:
        """End the wrapper's execution, as leaving `async with` does, but leave the client open."""
        await self._end(None)

    async def _end(self, error: BaseException | None) -> None:
        run, self._own_run = self._own_run, None
        if run is not None:
            await run.aend(error)

    async def list_tools(self, **options: Any) -> types.ListToolsResult:
        """The server's tools, with `read_tool_result` at the end of the last page."""
        page: types.ListToolsResult = await self._client.list_tools(**options)
        if page.next_cursor is not None:
            return page
        return page.model_copy(update={"tools": [*page.tools, _READER]})

    async def call_tool(
        self, name: str, arguments: dict[str, Any] | None = None, *more: Any, **options: Any
    ) -> types.CallToolResult:
        """Call a tool and log the call. A result with too much text is cut, and stored whole."""
        started = time.monotonic()
        try:
            if name == _READER.name:
                result = await off_loop(self._read, arguments or {})
            else:
                result = await self._client.call_tool(name, arguments, *more, **options)
        except BaseException as error:
            with contextlib.suppress(StanchError):  # Do not await: the task may be cancelled.
                self._run().tool_call(
                    short_name(name), arguments, error=error, seconds=time.monotonic() - started
                )
            raise
        if not isinstance(result, types.CallToolResult):  # The server wants more input.
            return result
        seconds = time.monotonic() - started
        text, others = _split(result)
        logged = (
            {"text": text, "blocks": [each.model_dump(mode="json") for each in others]}
            if others
            else text
        )
        failure = (text[:1000] or "The tool failed.") if result.is_error else None
        try:
            run = self._run()
            await run.atool_call(
                short_name(name), arguments, logged, error=failure, seconds=seconds
            )
            if len(text) <= self._max_chars:
                return result
            handle = await off_loop(_store_result, run, text)
        except StanchError:
            # The tool has run, perhaps with effects, so its result must reach the caller.
            _log.exception("Could not store a result of the tool %s. It is passed on whole.", name)
            return result
        preview = self._page(text, handle, 0, self._max_chars)
        return result.model_copy(update={"content": [preview, *others], "structured_content": None})

    def _run(self) -> Execution:
        span = current_span()
        if span is not None and span._appender.writer is self._store._writer:
            run = span._execution
        else:
            run = self._own_run = self._own_run or self._store.execution(self._name)
        if self._key is not None:
            run.tag(self._key)
        return run

    def _read(self, arguments: dict[str, Any]) -> types.CallToolResult:
        """Serve `read_tool_result`. A bad argument gives an error result that the model can fix."""
        handle = str(arguments.get("handle")).strip().lower()
        start, length = (
            _number(arguments.get("start"), 0),
            _number(arguments.get("length"), self._max_chars),
        )
        if start is None or not length:
            return _failure("start must be a whole number from 0, and length one from 1.")
        kept: list[str] = []
        if match := _HANDLE.fullmatch(handle):
            with contextlib.suppress(NotFound):
                kept = self._store.load_execution(match[1]).list(f"mcp/{match[2]}")[:1]
        if not kept:
            return _failure("No stored result has that handle. Check it, or call the tool again.")
        if start >= len(kept[0]):
            return _failure(f"The result has only {len(kept[0])} characters.")
        return types.CallToolResult(content=[self._page(kept[0], handle, start, length)])

    def _page(self, text: str, handle: str, start: int, length: int) -> types.TextContent:
        end = min(start + min(length, self._max_chars - _NOTE_CHARS), len(text))
        note = f"Characters {start} to {end} of {len(text)}."
        if end < len(text):
            note += f' For more, call {_READER.name} with handle="{handle}" and start={end}.'
        return types.TextContent(text=f"{text[start:end]}\n[{note}]")


def _split(result: types.CallToolResult) -> tuple[str, list[types.ContentBlock]]:
    """Return (text, non-text blocks). Structured content joins the text unless it repeats it."""
    texts: list[str] = []
    others: list[types.ContentBlock] = []
    for block in result.content:
        if isinstance(block, types.TextContent):
            texts.append(block.text)
        elif isinstance(block, types.EmbeddedResource) and isinstance(
            block.resource, types.TextResourceContents
        ):
            texts.append(f"{block.resource.uri}\n{block.resource.text}")
        else:
            others.append(block)
    structured = result.structured_content
    if structured is not None and not _repeats(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(texts), others


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the texts equal `structured` or its only field's value, whole or item by item."""
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    readings: list[list[Any]] = [texts]
    with contextlib.suppress(ValueError, RecursionError):
        readings.append([json.loads(text) for text in texts])
    return any(reading in (form, [form]) for form in forms for reading in readings)


def _store_result(run: Execution, text: str) -> str:
    """Store a long result, and return its handle, which cannot be guessed from another handle."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    kept = run.list(f"mcp/{digest}")
    if not len(kept):
        kept.append(text)
    run.flush()
    return f"{run.id}-{digest}"


def _number(value: object, default: int) -> int | None:
    if value is None:
        return default
    match = re.fullmatch(r"\s*([0-9]{1,18})(\.0)?\s*", str(value))
    return int(match[1]) if match else None


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
