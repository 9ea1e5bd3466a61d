"""Stream the runs of chains, graphs, models, retrievers and tools into the execution log.

Only open runs are kept in memory. LangChain does not report the end of every run (a cancelled tool,
for example), so the end of a run also ends its children, and the number of open runs has a limit.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp

from ..._model.quantities import as_count
from ...bounded._log.execution import Execution, Span
from ...bounded._store import Store
from .._names import ABANDONED, short_name, tag
from ._plain import plain

_MOST_OPEN_RUNS = 10_000
# LangSmith groups runs into a conversation by any of these in their metadata.
_KEY_FIELDS = ("thread_id", "session_id", "conversation_id")
_HIDDEN = "langsmith:hidden"  # LangGraph tags its internal runs with this.


@dataclass(slots=True)
class _Call:
    name: str
    arguments: object
    started: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class _Run:
    execution: Execution
    parent: "_Run | None"
    span: Span | None
    """The span for the run's children: its own, or its parent's if it is a tool or is hidden."""
    owns_span: bool = False
    owns_execution: bool = False
    call: _Call | None = None
    children: set[UUID] = field(default_factory=set)


class StanchCallbackHandler(BaseCallbackHandler):
    """Given a store, logs each outermost run as an execution. Given an execution, logs into it.

    Every step of an agent is handed the whole conversation again, so a list of messages is logged
    as a count of its earlier messages and then its newest `last_messages`. None logs them all.
    An execution that the handler starts is tagged with the run's thread_id, for `store.forget`.
    """

    def __init__(self, log: Store | Execution, /, *, last_messages: int | None = 8) -> None:
        if not isinstance(log, Store | Execution):
            raise TypeError(
                f"StanchCallbackHandler needs a store or an execution, not a {type(log).__name__}. "
                "Pass it stanch.open_store(path_or_address)."
            )
        self._log = log
        self._last_messages = as_count(last_messages, "last_messages", least=0)
        self._lock = threading.RLock()  # The garbage collector can end a run under this lock.
        self._runs: OrderedDict[UUID, _Run] = OrderedDict()

    def __deepcopy__(self, memo: object) -> Self:
        """Return this handler, since a run may start in one config and end in a copy of it."""
        return self

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self._start("chain", serialized, inputs, **run)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **run: Any) -> None:
        self._end(run_id, outputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._fail(run_id, error)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **run: Any
    ) -> None:
        self._start("model", serialized, _sole(messages), **run)

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self._start("model", serialized, _sole(prompts), **run)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        generations = (each for choices in response.generations for each in choices)
        self._end(run_id, _sole([getattr(each, "message", each.text) for each in generations]))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._fail(run_id, error)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._start("retriever", serialized, query, **run)

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **run: Any) -> None:
        self._end(run_id, documents)

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._fail(run_id, error)

    def on_tool_start(
        self, serialized: Any, input_str: str, *, inputs: Any = None, **run: Any
    ) -> None:
        self._start("tool", serialized, input_str if inputs is None else inputs, **run)

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        error = None
        if isinstance(output, ToolMessage):
            error = output.text if output.status == "error" else None
            whole = {"content": output.content, "artifact": output.artifact}
            output = output.content if output.artifact is None else whole
        self._end(run_id, output, error)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._fail(run_id, error)

    def _start(
        self,
        kind: str,
        serialized: dict[str, Any] | None,
        input: object,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        name: str | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        name = short_name(name or (serialized or {}).get("name") or kind)
        parent = self._runs.get(parent_run_id) if parent_run_id else None
        if parent:
            run = _Run(parent.execution, parent, parent.span)
        elif isinstance(self._log, Execution):
            run = _Run(self._log, None, self._log._innermost())
        else:
            run = _Run(self._log.execution(name), None, None, owns_execution=True)
        self._hold(run_id, run)  # Register the run first, so that it ends even if logging fails.
        if isinstance(self._log, Store):  # A user's own execution may serve many threads.
            for field_name in _KEY_FIELDS:
                tag(run.execution, (metadata or {}).get(field_name))
        if kind == "tool":
            run.call = _Call(name, plain(input))
        elif not (parent and _HIDDEN in (tags or ())):
            input = plain(input, self._last_messages)
            run.span = run.execution.start_span(name, input, kind=kind, parent=run.span)
            run.owns_span = True

    def _hold(self, run_id: UUID, run: _Run) -> None:
        if run_id in self._runs:  # The caller chose the id, and has used it before.
            self._end(run_id, None, ABANDONED)
        with self._lock:
            self._runs[run_id] = run
            if run.parent:
                run.parent.children.add(run_id)
            oldest = next(iter(self._runs)) if len(self._runs) > _MOST_OPEN_RUNS else None
        if oldest:
            self._end(oldest, None, ABANDONED)

    def _fail(self, run_id: UUID, error: BaseException) -> None:
        if isinstance(error, GraphBubbleUp):  # An interrupt or a jump is not a failure.
            self._end(run_id, {type(error).__name__: error.args})
        else:
            self._end(run_id, None, error)

    def _end(self, run_id: UUID, output: object, error: BaseException | str | None = None) -> None:
        with self._lock:
            run = self._runs.pop(run_id, None)
            if run is None:
                return
            if run.parent:
                run.parent.children.discard(run_id)
            unfinished = list(run.children)
        try:
            for child in unfinished:
                self._end(child, None, ABANDONED)
            if call := run.call:
                (run.span or run.execution).tool_call(
                    call.name,
                    call.arguments,
                    plain(output),
                    error=error,
                    seconds=time.monotonic() - call.started,
                )
            elif run.span and run.owns_span:
                run.span.output = plain(output, self._last_messages)
        finally:
            if run.span and run.owns_span:
                run.span.end(error)
            if run.owns_execution and isinstance(error, GeneratorExit):
                # Do not flush: the garbage collector may be closing the stream under a stanch lock.
                run.execution._record_end(error)
            elif run.owns_execution:
                run.execution.end(error)


def _sole(items: Sequence[object]) -> object:
    return items[0] if len(items) == 1 else items
