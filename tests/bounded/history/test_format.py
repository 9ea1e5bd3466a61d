"""Histories and sessions that version 1 of their tables holds stay readable."""

import sqlite3
from contextlib import closing

import stanch
from support.manual import ROOT

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": ("\ud800", b"\0")},
    {"role": "user", "content": "Two?"},
]


def fill(store):
    """What tests/fixtures/parts-v1.sql was made with."""
    history = store.history("user-42", summarize=lambda summary, messages: "One was asked.")
    history.extend(MESSAGES[:3])
    history._extend_once([("two", MESSAGES[3])])
    history.window(turns=1)
    with stanch.SessionMap(store=store) as sessions:
        sessions["tenant", 42] = {"cart": ["tea"]}


def test_version_1_of_histories_and_sessions_is_still_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "v1.db")) as database:
        database.executescript((ROOT / "tests/fixtures/parts-v1.sql").read_text())

    with stanch.open_store(tmp_path / "v1.db") as store:
        history = store.history("user-42")
        history._extend_once([("two", "a repeat")])
        system, summary, last = history.window(turns=1)

        assert list(history) == MESSAGES
        assert (system, last) == (MESSAGES[0], MESSAGES[3])
        assert summary["content"].endswith("One was asked.")
        assert stanch.SessionMap(store=store).pop(("tenant", 42)) == {"cart": ["tea"]}


def test_version_1_of_keys_and_compactions_is_still_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "v1.db")) as database:
        database.executescript((ROOT / "tests/fixtures/keys-v1.sql").read_text())

    with stanch.open_store(tmp_path / "v1.db") as store:
        history = store.history("ann")

        assert [run.keys() for run in store.executions(key="ann")] == [["ann"]]
        assert history.window() == [{"type": "compaction", "encrypted_content": "summary"}]
        assert len(history) == 2
