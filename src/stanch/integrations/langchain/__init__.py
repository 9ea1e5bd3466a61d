"""Bounded agent state and logged runs for LangChain and LangGraph. Needs the `langchain` extra."""

from .._extras import require as _require

_require("langchain")

from ._callbacks import StanchCallbackHandler  # noqa: E402
from ._middleware import StanchMiddleware  # noqa: E402

__all__ = ["StanchCallbackHandler", "StanchMiddleware"]
