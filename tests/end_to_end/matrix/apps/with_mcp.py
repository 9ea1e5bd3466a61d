import asyncio
import os

from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import PlainTextResponse

transcripts = []
server = MCPServer("notes", log_level="WARNING")


@server.custom_route("/health", ["GET"])
async def health(request):
    return PlainTextResponse("ok")


@server.tool()
def chat(question: str) -> str:
    """Answer a question."""
    transcripts.append(bytes(20_000))  # site
    return question[::-1]


@server.tool()
async def stream(gate: str, context: Context) -> str:
    await context.report_progress(1, 2, "first")
    while not os.path.exists(gate):
        await asyncio.sleep(0.01)
    return "last"


@server.tool()
def fail() -> str:
    raise LookupError("no such tool")


asgi = server.streamable_http_app()
