import asyncio
import os
import sys

from aiohttp import web

transcripts = []
routes = web.RouteTableDef()


@routes.get("/health")
async def health(request):
    return web.Response(text="ok")


@routes.post("/chat")
async def chat(request):
    question = (await request.json())["question"]
    transcripts.append(bytes(20_000))  # site
    response = web.json_response({"answer": question[::-1]})
    response.set_cookie("seen", "yes")
    return response


@routes.get("/stream")
async def stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"data: first\n\n")
    while not os.path.exists(request.query["gate"]):
        await asyncio.sleep(0.01)
    await response.write_eof(b"data: last\n\n")
    return response


@routes.get("/fail")
async def fail(request):
    raise LookupError("no such tool")


@routes.get("/talk")
async def talk(request):
    socket = web.WebSocketResponse(protocols=["chat"])
    await socket.prepare(request)
    await socket.send_str((await socket.receive_str()).upper())
    await socket.send_bytes((await socket.receive_bytes())[::-1])
    await socket.receive_str()
    await socket.close(code=4001)
    return socket


app = web.Application()
app.add_routes(routes)

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
