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


def read_attachment():
    content = bytes(50_000)
    raise ValueError(f"{len(content)} bytes are too many")


def handle():
    try:
        read_attachment()
    except ValueError:
        sentry_sdk.capture_exception()


async def serve(inbox):
    # A first, small error makes Sentry set up what it has once for each task.
    sentry_sdk.capture_exception(ConnectionError())
    while True:
        await inbox.get()
        handle()
        inbox.task_done()


async def fail_once(**options):
    if not tasks:
        sentry_sdk.init(dsn="http://key@localhost/1", transport=Nowhere, **options)
        inboxes.extend(asyncio.Queue() for _ in range(UNITS))
        tasks.extend(asyncio.create_task(serve(inbox)) for inbox in inboxes)
    inbox = inboxes[next(clients)]
    inbox.put_nowait("attachment")
    await inbox.join()


async def leak_sentry_last_seen():
    await fail_once()


async def fix_sentry_last_seen():
    await fail_once(disabled_integrations=[DedupeIntegration()])
