"""Each client has a task that stays open, and that reports one error to Sentry."""

import asyncio
import itertools

import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.transport import Transport

UNITS = 60
inboxes, tasks = [], []
clients = itertools.count()


class Nowhere(Transport):
    def capture_envelope(self, envelope):
        pass


def read_attachment(size):
    content = bytes(size)
    raise ValueError(f"{len(content)} bytes are too many")


def handle(size):
    try:
        read_attachment(size)
    except ValueError:
        sentry_sdk.capture_exception()


async def serve(inbox):
    # A first event makes Sentry set up what it has once for each task.
    sentry_sdk.capture_message("A client has connected.")
    while True:
        handle(await inbox.get())
        inbox.task_done()


async def send(inbox, size):
    inbox.put_nowait(size)
    await inbox.join()


async def fail_once(**options):
    if not tasks:
        sentry_sdk.init(dsn="http://key@localhost/1", transport=Nowhere, **options)
        inboxes.extend(asyncio.Queue() for _ in range(UNITS))
        tasks.extend(asyncio.create_task(serve(inbox)) for inbox in inboxes)
    await send(inboxes[next(clients)], 50_000)


async def leak_sentry_last_seen():
    await fail_once()


async def fix_sentry_last_seen():
    await fail_once(disabled_integrations=[DedupeIntegration()])
