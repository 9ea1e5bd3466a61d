import asyncio
import json
import os
import time

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.http import require_POST

transcripts = []

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"stderr": {"class": "logging.StreamHandler"}},
        "loggers": {"django.request": {"handlers": ["stderr"]}},
    },
)


@require_POST
def chat(request):
    question = json.loads(request.body)["question"]
    transcripts.append(bytes(20_000))  # site
    response = JsonResponse({"answer": question[::-1]})
    response.set_cookie("seen", "yes")
    return response


def stream(request):
    def events():
        yield "data: first\n\n"
        while not os.path.exists(request.GET["gate"]):
            time.sleep(0.01)
        yield "data: last\n\n"

    async def awaited_events():
        yield "data: first\n\n"
        while not os.path.exists(request.GET["gate"]):
            await asyncio.sleep(0.01)
        yield "data: last\n\n"

    body = awaited_events() if isinstance(request, ASGIRequest) else events()
    return StreamingHttpResponse(body, content_type="text/event-stream")


def fail(request):
    raise LookupError("no such tool")


urlpatterns = [
    path("health", lambda request: HttpResponse("ok")),
    path("chat", chat),
    path("stream", stream),
    path("fail", fail),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()
