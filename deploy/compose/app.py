"""A service that keeps a megabyte for each request."""

transcripts = []


async def app(scope, receive, send):
    if scope["type"] == "http":
        transcripts.append("x" * 1_000_000)
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"%d\n" % len(transcripts)})
