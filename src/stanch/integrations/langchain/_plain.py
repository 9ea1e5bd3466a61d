"""Turn whatever passes through a chain into data that the store takes.

Any object can pass through a chain, and the user did not choose to store it, so none is refused.
An object with no plain form becomes the name of its type. Its `repr` could reveal an API key.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Interrupt, Send
from pydantic import AnyUrl, BaseModel

from ...bounded._codec.scalars import NOT_SCALAR, pack_scalar

_DEEPEST = 100


def plain(value: Any, last_messages: int | None = None) -> Any:
    """Return `value` as plain data. A list of messages is cut to its newest `last_messages`."""
    done: dict[int, tuple[Any, Any]] = {}  # Keeping each source stops its id being reused.

    def convert(value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return convert(value.value, depth + 1)
        if pack_scalar(value) is not NOT_SCALAR:
            return value
        if id(value) not in done:
            done[id(value)] = value, f"<{type(value).__name__}>"
            parts = _parts(value) if depth < _DEEPEST else None
            if isinstance(parts, dict):
                parts = {key_of(key): convert(part, depth + 1) for key, part in parts.items()}
            elif isinstance(parts, list):
                parts = [convert(part, depth + 1) for part in _shortened(parts, last_messages)]
            if parts is not None:
                done[id(value)] = value, parts
        return done[id(value)][1]

    def key_of(key: object) -> object:
        return str(key) if pack_scalar(key) is NOT_SCALAR else key

    try:
        return convert(value, 0)
    finally:
        done.clear()  # `convert` is in a cycle, which would keep `done` until a collection.


def _parts(value: Any) -> Any:
    """Return the value's outermost level as plain data, or None if it has no plain form."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: part for name, part in value if not (name in fields and fields[name].exclude)}
    if isinstance(value, Send):
        return {"node": value.node, "arg": value.arg}
    if isinstance(value, Interrupt):
        return {"id": value.id, "value": value.value}
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, PurePath | AnyUrl):
        return str(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        parts = value.tolist()
        return parts if isinstance(parts, list | int | float) else None
    return None


def _shortened(items: list[Any], last: int | None) -> list[Any]:
    if last is None or len(items) <= last or not isinstance(items[0], BaseMessage):
        return items
    return [{"earlier_messages": len(items) - last}, *items[len(items) - last :]]
