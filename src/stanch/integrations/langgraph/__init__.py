"""A LangGraph checkpointer that stores each message once. Needs the `langgraph` extra."""

from .._extras import require as _require

_require("langgraph")

from ._saver import StanchSaver  # noqa: E402

__all__ = ["StanchSaver"]
