"""A pytest plugin that puts stanch's parts in the place of a framework's own SQLite ones.

The tests in `differences.txt` are expected to fail. Any other failure, or a pass of one of those,
fails the run.
"""

import contextlib
import fnmatch
import itertools
import sys
import tempfile
from pathlib import Path

import pytest

import stanch

_folder = tempfile.TemporaryDirectory()
_numbers = itertools.count()
_lines = Path(__file__).with_name("differences.txt").read_text().splitlines()
DIFFERENCES = [line.replace("[", "[[]") for line in _lines if line and not line.startswith("#")]


def new_store(path=":memory:"):
    if path == ":memory:":
        path = Path(_folder.name, f"{next(_numbers)}.db")
    return stanch.open_store(path)


def replace_sessions():
    # AdvancedSQLiteSession is imported first, so that it keeps its own base class.
    import agents.extensions.memory.advanced_sqlite_session

    from stanch.integrations.openai_agents import StanchSession

    class SQLiteSession(StanchSession):
        def __init__(self, session_id, db_path=":memory:", session_settings=None):
            self.store = new_store(db_path)
            super().__init__(session_id, self.store, session_settings=session_settings)

        def close(self):
            self.store.close()

    for module in (agents, agents.memory, agents.memory.sqlite_session):
        module.SQLiteSession = SQLiteSession


def replace_checkpointers():
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    from stanch.integrations.langgraph import StanchSaver

    sys.path.insert(0, ".")
    from tests import conftest_checkpointer as theirs

    @contextlib.contextmanager
    def saver(**options):
        with new_store() as store:
            yield StanchSaver(store, **options)

    @contextlib.asynccontextmanager
    async def async_saver():
        async with new_store() as store:
            yield StanchSaver(store)

    encrypted = EncryptedSerializer.from_pycryptodome_aes(key=b"1234567890123456")
    theirs._checkpointer_sqlite, theirs._checkpointer_sqlite_aio = saver, async_saver
    theirs._checkpointer_sqlite_aes = lambda: saver(serde=encrypted)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    replace_checkpointers() if Path(
        "tests/conftest_checkpointer.py"
    ).exists() else replace_sessions()


def pytest_collection_modifyitems(items):
    for item in items:
        if any(fnmatch.fnmatchcase(item.name, each) for each in DIFFERENCES):
            item.add_marker(pytest.mark.xfail(strict=True))
