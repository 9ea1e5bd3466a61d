"""A store that version 1 of the log's tables wrote stays readable."""

import contextlib
import lzma
import math
import sqlite3
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import stanch
from stanch.bounded._db.database import Database
from stanch.bounded._db.locations import engine_for
from stanch.bounded._log.tables import LOG
from support.manual import ROOT

LARGE = "0123456789" * 30_000
VALUES = [
    {"plain": [None, True, 1, math.inf, "é\0", b"\xff"]},
    ("\ud800", 10**30, Decimal("1.50"), UUID(int=1)),
    [
        datetime(2026, 1, 2, 3, tzinfo=ZoneInfo("Asia/Tokyo")),
        date(2026, 1, 2),
        time(3),
        timedelta(1),
    ],
    LARGE,
]


def restore_fixture(url, folder):
    path = folder / "fixture.db" if "://" in url else Path(url)
    path.write_bytes(lzma.decompress((ROOT / "tests/fixtures/store-v1.db.xz").read_bytes()))
    if "://" not in url:
        return
    with (
        contextlib.closing(sqlite3.connect(path)) as source,
        contextlib.closing(Database(engine_for(url, create=True), 30)) as target,
    ):

        def copy(tx):
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'stanch%'"
            for (table,) in source.execute(f"{tables} AND name <> 'stanch_versions'"):
                for row in source.execute(f"SELECT * FROM {table}"):
                    tx.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            tx.execute("ALTER TABLE stanch_executions ALTER number RESTART WITH 100")

        target.require(replace(LOG, migrations=LOG.migrations[:1]))
        target.write(copy)


def test_version_1_is_read_and_written_to(store_url, tmp_path):
    restore_fixture(store_url, tmp_path)

    with stanch.open_store(store_url) as store:
        with store.execution("today") as run:
            run.tool_call("read", result=LARGE)
        today, past = store.executions()

        assert (past.name, past.status, past.error) == ("review", "failed", "gave up")
        loop, agent = past.spans()
        assert (loop.kind, loop.status, agent.parent_id) == ("loop", "completed", loop.id)
        assert (agent.input, agent.output) == (
            {"task": 1},
            {"point": {"x": 1}, "colour": "red", "model": {"y": 2}},
        )
        calls = list(agent.tool_calls())
        assert [call.result for call in calls] == VALUES == past.list("outputs")
        assert (calls[-1].preview, calls[-1].seconds) == (LARGE[:10_000], 0.5)
        assert next(today.tool_calls()).result == LARGE
