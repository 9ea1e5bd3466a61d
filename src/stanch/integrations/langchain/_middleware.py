"""Keep an agent's messages within a window, in its state and not only in its prompt."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import BaseMessage, RemoveMessage, messages_from_dict
from langgraph.runtime import Runtime

from ..._model.quantities import Duration, Size, as_seconds
from ...bounded._arguments import check_callable, database_of
from ...bounded._codec.values import encode
from ...bounded._history.history import History
from ...bounded._history.messages import describe
from ...bounded._history.transcripts import LANGCHAIN_PREFIX
from ...bounded._history.windows import window_limits, window_of
from ...bounded._store import Store
from ...guard._loops import off_loop
from ._plain import plain


class _State(AgentState[Any]):
    archive_id: NotRequired[Annotated[str, OmitFromInput]]


class StanchMiddleware(AgentMiddleware[_State, Any, Any]):
    """Before each call of the model, moves the messages that have left the window to the store.

    The window is that of `History.window`: the system messages and the newest turns within every
    limit, by default 50 turns, with no tool call parted from its results. An archive is deleted
    `ttl` after the last message was moved to it.
    """

    state_schema = _State

    def __init__(
        self,
        store: Store,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        bytes: Size | None = None,
        ttl: Duration | None = None,
        count_tokens: Callable[[BaseMessage], int] | None = None,
    ) -> None:
        super().__init__()
        database_of(store)
        check_callable(count_tokens, "count_tokens")
        self._store = store
        self._limits = window_limits(turns, tokens, bytes, count_tokens)
        self._ttl = as_seconds(ttl, "ttl")

    def archived(self, id: object) -> Iterator[BaseMessage]:
        """Yield the conversation, lazily, up to the last message that was removed from the state.

        `id` is the thread_id. A run that has none gets an `archive_id` in its result instead.
        """
        for fields in self._archive(id):
            yield from messages_from_dict([{"type": fields["type"], "data": fields}])

    def before_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        messages = state["messages"]
        window = window_of([describe(*each) for each in enumerate(messages)], self._limits)
        kept = {entry.position for entry in window.entries}
        removed = [position for position in range(len(messages)) if position not in kept]
        if not removed:
            return None
        update: dict[str, Any] = {
            "messages": [RemoveMessage(id=str(messages[position].id)) for position in removed]
        }
        id = runtime.execution_info.thread_id if runtime.execution_info else None
        if id is None:
            id = update["archive_id"] = state.get("archive_id") or uuid.uuid4().hex
        # Older messages that stay in the state are archived too, to keep the archive in order. The
        # digest stops a retried step from archiving a message twice, unless it has been edited.
        older = [plain(message) for message in messages[: removed[-1] + 1]]
        self._archive(id)._extend_once((_digest(fields), fields) for fields in older)
        return update

    async def abefore_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await off_loop(self.before_model, state, runtime)

    def _archive(self, id: object) -> History:
        return self._store.history(f"{LANGCHAIN_PREFIX}{id}", ttl=self._ttl)


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(encode(fields, "message")).hexdigest()[:32]
