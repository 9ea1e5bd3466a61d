"""Count the work of a server on the `mcp` SDK, which FastMCP uses too, the same on every transport.

A tool call is a unit, and so is a request for a resource or a prompt. The HTTP requests that carry
the protocol are not: one call may take several, and a client keeps one open for its whole session.
"""

from ..._native import _core
from ..hooks import wrap
from .unit_counting import TOOL_CALL, Call, discount_request, mark_carrier

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..hooks import After, Arguments

_UNIT_NAMES = {"tools/call": TOOL_CALL, "resources/read": "request", "prompts/get": "request"}

_MANAGER = "mcp.server.streamable_http_manager:StreamableHTTPSessionManager"
_SSE = "mcp.server.sse:SseServerTransport"


def install() -> None:
    # Each version of the SDK has one of these two. A program may also have its own `mcp` package.
    wrap("mcp.server.runner:ServerRunner._on_request", _version_2, may_be_missing=True)
    wrap("mcp.server.lowlevel.server:Server._handle_request", _version_1, may_be_missing=True)
    wrap(f"{_MANAGER}._handle_request", _handle_http, may_be_missing=True)
    wrap(f"{_MANAGER}.handle_request", _handle_http_if_old, may_be_missing=True)
    wrap(f"{_SSE}.handle_post_message", _handle_http, may_be_missing=True)
    wrap(f"{_SSE}.connect_sse", _open_stream, may_be_missing=True)


def _handle_http(call: "Arguments") -> "After | None":
    return discount_request if mark_carrier() else None


def _handle_http_if_old(call: "Arguments") -> "After | None":
    """Newer releases send every request through `_handle_request`, and only some through this."""
    return None if hasattr(call[0], "_handle_request") else _handle_http(call)


def _open_stream(call: "Arguments") -> None:
    """Discount the stream's request now. The hooked function only makes a context manager."""
    if mark_carrier():
        discount_request()


def _version_2(call: "Arguments") -> "After | None":
    return _begin(call[2], call[1])


def _version_1(call: "Arguments") -> "After | None":
    return _begin(getattr(call[2], "method", ""), call[1])


def _begin(method: str, message: object) -> "After | None":
    if method not in _UNIT_NAMES or not _core.is_watched():
        return None
    request = getattr(getattr(message, "message_metadata", None), "request_context", None)
    work = Call(_UNIT_NAMES[method], is_over_http=request is not None)
    work.cover_context()
    return work.end
