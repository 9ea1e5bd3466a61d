"""Keep a Pydantic AI agent's message history short, and the whole of it in the store.

agent = Agent(model, capabilities=[StanchHistory(store, turns=50)])
"""

# ruff: noqa: E402
from . import _extras

_extras.require("pydantic-ai")

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    SystemPromptPart,
    UserPromptPart,
)

from .._model.quantities import Duration, Size, as_seconds
from ..bounded._arguments import check_callable, database_of
from ..bounded._history.history import History
from ..bounded._history.messages import Entry, Role
from ..bounded._history.transcripts import PYDANTIC_AI_PREFIX
from ..bounded._history.windows import window_limits, window_of
from ..bounded._store import Store
from ..guard._loops import off_loop

__all__ = ["StanchHistory"]


class StanchHistory(AbstractCapability[Any]):
    """A history processor that keeps the system prompt and the newest turns that fit every limit.

    Its result replaces the run's history, so `result.all_messages()` stays short. Every message is
    stored once under the run's `conversation_id`, until `ttl` after the conversation's last run.
    """

    def __init__(
        self,
        store: Store,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        bytes: Size | None = None,
        ttl: Duration | None = None,
        count_tokens: Callable[[ModelMessage], int] | None = None,
    ) -> None:
        database_of(store)
        check_callable(count_tokens, "count_tokens")
        self._store = store
        self._limits = window_limits(turns, tokens, bytes, count_tokens)
        self._ttl_seconds = as_seconds(ttl, "ttl")

    def transcript(self, conversation_id: str) -> Iterator[ModelMessage]:
        """Every message of a conversation, read lazily."""
        for stored in self._history(conversation_id):
            yield from _load(stored)

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        split = _split_merged_runs(messages)
        window = window_of(list(_describe(split)), self._limits)
        if len(window.entries) == len(split):
            return messages
        await off_loop(self._archive, ctx, split[: window.unbroken_from])
        kept: list[ModelMessage] = [each.message for each in window.entries]
        prompts = [part for part in split[0].parts if isinstance(part, SystemPromptPart)]
        if prompts and (first := kept[0]) is not split[0]:
            if isinstance(first, ModelRequest):
                kept[0] = dataclasses.replace(first, parts=[*prompts, *first.parts])
            else:
                kept.insert(0, ModelRequest(prompts))
        return kept

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        await off_loop(self._archive, ctx, _split_merged_runs(result.all_messages()))
        return result

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # A store cannot be written in an agent's spec.

    def _history(self, conversation_id: str) -> History:
        return self._store.history(f"{PYDANTIC_AI_PREFIX}{conversation_id}", ttl=self._ttl_seconds)

    def _archive(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> None:
        self._history(str(ctx.conversation_id))._extend_once(
            (tag, _dump(message)) for message in messages if (tag := _tag(message))
        )


def _dump(message: ModelMessage) -> object:
    """Serialize as Pydantic AI's own JSON, the one form that it promises to read back whole."""
    try:
        return ModelMessagesTypeAdapter.dump_json([message], fallback=repr).decode()
    except ValueError:  # The message has a lone surrogate, as a file name can.
        return ModelMessagesTypeAdapter.dump_python([message], mode="json", fallback=repr)


def _load(stored: object) -> list[ModelMessage]:
    if isinstance(stored, str):
        return ModelMessagesTypeAdapter.validate_json(stored)
    return ModelMessagesTypeAdapter.validate_python(stored)


def _tag(message: ModelMessage) -> str | None:
    """Identify a message by what survives copying, storing, merging and a new system prompt."""
    if not isinstance(message, ModelRequest):
        return _digest(
            message.timestamp.timestamp(), message.run_id, _identifying_texts(message.parts[:1])
        )
    for part in message.parts:
        if not isinstance(part, SystemPromptPart) and (made := getattr(part, "timestamp", None)):
            return _digest(made.timestamp(), _identifying_texts([part]))
    return None


def _identifying_texts(parts: Sequence[object]) -> list[str]:
    fields = (getattr(part, name, None) for part in parts for name in ("tool_call_id", "content"))
    return [each for each in fields if isinstance(each, str)]


def _digest(*marks: object) -> str:
    return hashlib.blake2b(repr(marks).encode(), digest_size=16).hexdigest()


def _split_merged_runs(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Undo the merging of one run's last tool results with the next run's prompt.

    Every run with structured output ends in a tool result. Unless the two are split, no message of
    such a conversation would count as the start of a turn.
    """
    split: list[ModelMessage] = []
    for message in messages:
        prompts = [at for at, part in enumerate(message.parts) if isinstance(part, UserPromptPart)]
        if (
            isinstance(message, ModelRequest)
            and prompts
            and any(isinstance(part, BaseToolReturnPart) for part in message.parts[: prompts[-1]])
            and (message.run_id is None or not split or message.run_id != split[-1].run_id)
        ):
            split.append(dataclasses.replace(message, parts=message.parts[: prompts[-1]]))
            split.append(dataclasses.replace(message, parts=message.parts[prompts[-1] :]))
        else:
            split.append(message)
    return split


def _describe(messages: Sequence[ModelMessage]) -> Iterator[Entry]:
    for position, message in enumerate(messages):
        if not isinstance(message, ModelRequest):
            calls = {
                each.tool_call_id for each in message.parts if isinstance(each, BaseToolCallPart)
            }
            yield Entry(position, message, Role.MODEL, calls=frozenset(calls))
            continue
        results = {
            each.tool_call_id for each in message.parts if isinstance(each, BaseToolReturnPart)
        }
        is_users = not results and any(isinstance(each, UserPromptPart) for each in message.parts)
        yield Entry(
            position, message, Role.USER if is_users else Role.RESULT, results=frozenset(results)
        )
