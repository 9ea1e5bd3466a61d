"""The app of recycling.py: slow to import, and it keeps 100 KB a request."""

import asyncio
import os
import time

transcripts = []

# Part computing and part waiting, as imports are.
imported_at = time.monotonic() + float(os.environ["IMPORT_SECONDS"])
while time.monotonic() < imported_at:
    sum(range(200_000))
    time.sleep(0.002)


async def app(scope, receive, send):
    if scope["type"] != "http":
        while (event := (await receive())["type"]) != "lifespan.shutdown":
            await send({"type": f"{event}.complete"})
        await send({"type": "lifespan.shutdown.complete"})
        return
    while (await receive()).get("more_body"):
        pass
    transcripts.append(b"x" * 100_000)
    parts = [b"one ", b"two ", b"three ", b"done"]
    parts = parts if scope["path"] == "/stream" else [b"".join(parts)]
    start = {"type": "http.response.start", "status": 200}
    for index, part in enumerate(parts):
        await asyncio.sleep(0.04 / len(parts))  # the model
        if not index:
            await send({**start, "headers": [(b"x-pid", b"%d" % os.getpid())]})
        await send({"type": "http.response.body", "body": part, "more_body": part != parts[-1]})
