"""The program that leaks with an older Sentry does not leak with this one."""

from old_releases import errors

UNITS = 60


async def fix_sentry_last_seen__upgraded():
    await errors.leak_sentry_last_seen()
