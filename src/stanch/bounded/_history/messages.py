"""Work out a message's role in a conversation, its tool calls and results, and its size.

Knows the formats of OpenAI Chat, OpenAI Responses, Anthropic, Gemini and LangChain, as dicts or as
objects, and (role, content) pairs. An unknown role or type counts as the model's output. A message
with neither, such as a string, counts as a turn, so that a limit on turns still bounds the window.
"""

import enum
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


class Role(enum.IntEnum):
    """Who a message is from. The numbers are stored, so they must not change."""

    SYSTEM = 0
    USER = 1  # a real user's message, which opens a turn
    MODEL = 2
    RESULT = 3


@dataclass(frozen=True, slots=True)
class Entry:
    """A message, with the ids of the tool calls that it makes and of those that it answers."""

    position: int
    message: Any
    role: Role
    calls: frozenset[str] = frozenset()
    results: frozenset[str] = frozenset()
    is_fragment: bool = False  # one item of a model's response that came as several


_ROLES = {
    # OpenAI's compaction item stands for all that came before it, so every window must keep it.
    **dict.fromkeys(["system", "developer", "compaction"], Role.SYSTEM),
    **dict.fromkeys(["user", "human"], Role.USER),
    **dict.fromkeys(["tool", "function", "mcp_approval_response"], Role.RESULT),
}


def describe(position: int, message: Any) -> Entry:
    speaker, kind = _text(message, "role").lower(), _text(message, "type").lower()
    if isinstance(message, tuple) and len(message) == 2 and not speaker:
        speaker = message[0].lower() if isinstance(message[0], str) else ""
    role = _ROLES.get(speaker or kind, Role.MODEL)
    calls = {_text(call, "id") for call in _items(message, "tool_calls")}
    results = {_text(message, "tool_call_id"), _text(message, "approval_request_id")}
    if kind.endswith("_output"):
        role = Role.RESULT
        results.add(_text(message, "call_id") or _text(message, "id"))
    elif kind == "mcp_approval_request":
        calls.add(_text(message, "id"))
    else:
        calls.add(_text(message, "call_id"))
    for is_result, name in _tool_blocks(message):
        (results if is_result else calls).add(name)
        if is_result and role is Role.USER:
            role = Role.RESULT
    is_labelled = speaker or kind or _field(message, "role") or _items(message, "parts")
    if not (is_labelled or any(calls | results)):
        role = Role.USER
    is_fragment = role is Role.MODEL and kind not in ("", "ai")
    return Entry(
        position, message, role, frozenset(calls - {""}), frozenset(results - {""}), is_fragment
    )


def is_compaction(message: Any) -> bool:
    return _text(message, "type") == "compaction"


def _tool_blocks(message: Any) -> Iterator[tuple[bool, str]]:
    """Yield (is_result, call id) for each tool call or result inside a message's content."""
    for block in _items(message, "content"):
        kind = _text(block, "type")
        if kind.endswith("tool_use"):
            yield False, _text(block, "id")
        elif kind.endswith("tool_result"):
            yield True, _text(block, "tool_use_id")
    for part in _items(message, "parts"):
        for field in ("function_call", "functionCall", "function_response", "functionResponse"):
            if body := _field(part, field):
                yield field.endswith("esponse"), _text(body, "name")


def _field(message: Any, name: str) -> Any:
    if isinstance(message, (dict, Mapping)):  # checking for dict first is much faster
        return message.get(name)
    return getattr(message, name, None)


def _text(message: Any, name: str) -> str:
    value = _field(message, name)
    return value if isinstance(value, str) else ""


def _items(message: Any, name: str) -> list[Any] | tuple[Any, ...]:
    value = _field(message, name)
    return value if isinstance(value, list | tuple) else ()


def json_size(message: Any) -> int:
    """Estimate the bytes that a message takes in a JSON request."""
    try:
        return len(json.dumps(message, default=_as_json, skipkeys=True))
    except (ValueError, RecursionError):  # a huge integer, a cycle, or a great depth
        return _rough_size(message)


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return "." * (len(value) * 4 // 3)
    return getattr(value, "__dict__", None) or str(value)


def _rough_size(message: Any) -> int:
    pending, seen, size = [message], set(), 0
    while pending:
        value = pending.pop()
        if isinstance(value, int):
            size += value.bit_length() // 3
        elif not isinstance(value, dict | list | tuple):
            size += len(value) if isinstance(value, str | bytes) else 32
        elif id(value) not in seen:
            seen.add(id(value))
            size += len("[]")
            pending += [*value, *value.values()] if isinstance(value, dict) else value
    return size


def estimate_tokens(message: Any) -> int:
    return -(-json_size(message) // 4)
