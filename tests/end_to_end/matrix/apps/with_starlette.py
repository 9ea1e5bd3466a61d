import asyncio
import os
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute

transcripts = []


@asynccontextmanager
async def lifespan(app):
    yield {"model": "small"}


def health(request):
    return PlainTextResponse("ok")


async def chat(request):
    question = (await request.json())["question"]
    transcripts.append(bytes(20_000))  # site
    response = JSONResponse({"answer": question[::-1], "model": request.state.model})
    response.set_cookie("seen", "yes")
    return response


async def stream(request):
    async def events():
        yield "data: first\n\n"
        while not os.path.exists(request.query_params["gate"]):
            await asyncio.sleep(0.01)
        yield "data: last\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def fail(request):
    raise LookupError("no such tool")


async def talk(socket):
    await socket.accept(subprotocol="chat")
    await socket.send_text((await socket.receive_text()).upper())
    await socket.send_bytes((await socket.receive_bytes())[::-1])
    await socket.receive_text()
    await socket.close(4001)


routes = [
    Route("/health", health),
    Route("/chat", chat, methods=["POST"]),
    Route("/stream", stream),
    Route("/fail", fail),
    WebSocketRoute("/talk", talk),
]
asgi = Starlette(routes=routes, lifespan=lifespan)
