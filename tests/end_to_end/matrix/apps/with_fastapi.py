import os
import time
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

transcripts = []


@asynccontextmanager
async def lifespan(app):
    yield {"model": "small"}


asgi = FastAPI(lifespan=lifespan)
asgi.add_middleware(CORSMiddleware, allow_origins=["*"])


class Turn(BaseModel):
    question: str


async def model(request: Request):
    yield request.state.model


@asgi.get("/health")
async def health():
    return "ok"


@asgi.post("/chat")
def chat(turn: Turn, response: Response, model: Annotated[str, Depends(model)]):
    transcripts.append(bytes(20_000))  # site
    response.set_cookie("seen", "yes")
    return {"answer": turn.question[::-1], "model": model}


@asgi.get("/stream")
def stream(gate: str):
    def events():
        yield "data: first\n\n"
        while not os.path.exists(gate):
            time.sleep(0.01)
        yield "data: last\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@asgi.get("/fail")
async def fail():
    raise LookupError("no such tool")


@asgi.websocket("/talk")
async def talk(socket: WebSocket):
    await socket.accept(subprotocol="chat")
    await socket.send_text((await socket.receive_text()).upper())
    await socket.send_bytes((await socket.receive_bytes())[::-1])
    await socket.receive_text()
    await socket.close(4001)
