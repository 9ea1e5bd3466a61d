"""A store in one SQLite file, with a write-ahead log. The file must be on a local disk.

Every commit survives the death of the process. A `durable` one also survives a power cut.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from .._errors import StoreError
from .engine import HUGE_BYTES, Connection, DatabaseFailure, Engine, Row, insert_statement
from .sqlite_space import free_bytes, spare_bytes

# SQLite's own wait for a lock is short, because os.fork() waits for every connection in use.
# `Database` goes on retrying until the store's timeout.
_BUSY_SECONDS = 0.25
_PAGE_BYTES = 8192
_LOG_BYTES = 2 * 2**20
_MOST_PAGES_PER_RECLAIM, _FEWEST_PAGES_PER_RECLAIM = 2048, 32
# With this much free space, a transaction's size is not compared with it, and the disk is not
# measured again for a while.
_AMPLE_BYTES, _AMPLE_SECONDS = 2 * 2**30, 0.25
# The page cache is small. The kernel caches the file anyway, and a larger cache fills so slowly
# that it looks like a leak.
_CACHE_KIB = 128
# A transaction may grow the cache to this size, because pages that spill early are written twice.
_UNCOMMITTED_KIB = 1000

_DAMAGED = DatabaseFailure(
    "the file is damaged",
    "Restore it from a copy, or salvage it with the .recover command of sqlite3.",
)
_FILE_GONE = DatabaseFailure(
    "the file was deleted, moved or replaced while it was open",
    "Put it back, or open the store again. Close a store before removing its file.",
)
_LOCKED = DatabaseFailure(
    "another program keeps it locked",
    "End that program's transaction, or raise the timeout of open_store.",
    is_transient=True,
)
_FULL = DatabaseFailure(
    "the disk is full", "Free some space, or delete old data with `stanch log STORE prune`."
)
_FAILURES = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_PROTOCOL: _LOCKED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: DatabaseFailure(
        "the file is not a SQLite database, or is damaged", "Check the path."
    ),
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: DatabaseFailure(
        "the disk refused a read or a write", "Check its free space, its quota and its health."
    ),
    sqlite3.SQLITE_READONLY: DatabaseFailure(
        "it is read-only", "Allow writing to the file and to its folder."
    ),
    sqlite3.SQLITE_CANTOPEN: DatabaseFailure(
        "the file cannot be opened",
        "Check that it is still there, and that it and its folder can be written.",
    ),
}

# Closing any descriptor of a file drops all the locks that the process has on it, so no thread
# may connect to a new file while another still has it open to create it.
_creating = threading.Lock()
os.register_at_fork(
    before=_creating.acquire, after_in_parent=_creating.release, after_in_child=_creating.release
)


class _Refusal(Exception):
    """A failure that SQLite itself does not raise."""

    def __init__(self, failure: DatabaseFailure) -> None:
        self.failure = failure


class SQLite(Engine):
    """The engine for one file. A `scratch` file is private, so it may be deleted while open."""

    column_types = {  # noqa: RUF012
        "blob": "BLOB",
        "key": "TEXT",
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "without_rowid": "WITHOUT ROWID",
    }
    is_remote = False

    def __init__(self, path: Path, *, create: bool, scratch: bool = False) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
                "Use a newer build of Python, or a postgresql:// address."
            )
        self.name = str(path)
        self._path = Path(os.path.realpath(path))  # a link may later point elsewhere
        self._create = create
        self._is_scratch = scratch
        self._inode: int | None = None
        try:
            if self._path.is_dir():
                raise StoreError(f"{path} is a folder. Name a file, such as {path / 'agent.db'}.")
            if create:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with _creating, suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            elif not self._path.exists():
                raise StoreError(f"There is no store at {path}. Check the path.")
        except OSError as error:
            raise StoreError(
                f"Could not open the store {path}: {error.strerror}. Choose another path."
            ) from error

    def connection(self) -> Connection:
        return _Connection(self._path, self._check_file, set_up=self._create)

    def _check_file(self) -> None:
        """Raise if the file was deleted or replaced, since SQLite would silently lose writes."""
        if self._is_scratch:
            return
        try:
            inode = os.stat(self._path).st_ino
        except FileNotFoundError:
            raise _Refusal(_FILE_GONE) from None
        except OSError:  # such as after giving up privileges, when the open file still works
            return
        # Record the inode only once the file is open for writing, because on an overlay file system
        # that opening copies the file to a new inode.
        self._inode = self._inode or inode
        if inode != self._inode:
            raise _Refusal(_FILE_GONE)

    def explain(self, error: Exception) -> DatabaseFailure | None:
        if isinstance(error, _Refusal):
            return error.failure
        if not isinstance(error, sqlite3.Error):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return _FAILURES.get(code) or DatabaseFailure(
            str(error), "Check that nothing else changes its tables."
        )


class _Connection(Connection):
    engine = "sqlite"

    def __init__(self, path: Path, check_file: Callable[[], None], *, set_up: bool) -> None:
        self._check_file = check_file
        self._path = path
        self._set_up = set_up
        self._open: sqlite3.Connection | None = None
        self._is_durable = False
        self._pages_before: int | None = None  # set in a write while the disk is low on space
        self._ample_until = 0.0

    def _connect(self) -> sqlite3.Connection:
        raw = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self._check_file()
            if self._set_up and raw.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                raw.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                raw.execute("PRAGMA auto_vacuum = INCREMENTAL")
                raw.execute("PRAGMA journal_mode = WAL").fetchall()
            raw.executescript(f"""
                PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = FAST;
                PRAGMA cache_size = -{_CACHE_KIB};
                PRAGMA cache_spill = -{_UNCOMMITTED_KIB};
                PRAGMA wal_autocheckpoint = {_LOG_BYTES // _PAGE_BYTES};
                PRAGMA journal_size_limit = {3 * _LOG_BYTES // 2};
            """)
        except BaseException:
            raw.close()
            raise
        self._open, self._is_durable = raw, False
        return raw

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return (self._open or self._connect()).execute(sql, parameters).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        (self._open or self._connect()).executemany(sql, rows)

    def insert_blobs(
        self, table: str, column: str, rows: Sequence[Row], conflict: str = ""
    ) -> None:
        """Write a huge value straight to its pages. As a parameter, it would be copied twice."""
        super().insert_blobs(table, column, [r for r in rows if len(r[-1]) < HUGE_BYTES], conflict)
        for row in rows:
            if len(data := row[-1]) >= HUGE_BYTES:
                self._need_room(len(data))
                sql = insert_statement(table, len(row), conflict, last="zeroblob(?)")
                for (number,) in self.rows(f"{sql} RETURNING rowid", (*row[:-1], len(data))):
                    with (self._open or self._connect()).blobopen(table, column, number) as blob:
                        blob.write(data)

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return (self._open or self._connect()).execute(sql, parameters).fetchall()

    def rows_with_now(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        before, _, after = sql.partition("{now}")
        at = before.count("?")
        return self.rows(f"{before}?{after}", (*parameters[:at], time.time(), *parameters[at:]))

    def now(self) -> float:
        return time.time()

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def lock(self, name: str, *, shared: bool = False) -> None:
        pass

    def begin_read(self) -> None:
        self.execute("BEGIN")
        self._pages_before = None

    def begin_write(self, *, durable: bool) -> None:
        raw = self._open or self._connect()
        self._check_file()
        if durable != self._is_durable:
            raw.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._is_durable = durable
        raw.execute("BEGIN IMMEDIATE")
        self._pages_before = self.value("PRAGMA page_count") if self._is_low_on_space() else None

    def _is_low_on_space(self) -> bool:
        if (now := time.monotonic()) >= self._ample_until:
            if spare_bytes(self._path) < _AMPLE_BYTES:
                return True
            self._ample_until = now + _AMPLE_SECONDS
        return False

    def _used_pages(self) -> int:
        return int(self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count"))

    def _need_room(self, size_bytes: int) -> None:
        """Refuse if this much more in the log, and what the file has yet to grow, is too much."""
        pages = self.value("PRAGMA page_count") * self.value("PRAGMA page_size")
        with suppress(OSError):
            if size_bytes + max(0, pages - self._path.stat().st_size) > spare_bytes(self._path):
                raise _Refusal(_FULL)

    def commit(self) -> None:
        if self._pages_before is not None and self._used_pages() > self._pages_before:
            self._need_room(0)
        self.execute("COMMIT")

    def did_commit(self) -> bool:
        return False

    def rollback(self) -> None:
        try:
            if self._open:
                self._open.rollback()
        except sqlite3.Error:
            self.close()

    def release(self) -> None:
        pass

    def close(self) -> None:
        raw, self._open = self._open, None
        if raw:
            raw.close()

    def abandon(self) -> None:
        pass

    def reclaim_some(self, *, thorough: bool) -> bool:
        raw = self._open or self._connect()
        before = self.value("PRAGMA freelist_count")
        # Each page that is moved goes through the log, and changes a few others.
        pages = min(free_bytes(self._path) / _PAGE_BYTES / 4, _MOST_PAGES_PER_RECLAIM)
        # The pragma frees one page per step, and only executescript runs all of its steps.
        raw.executescript(
            f"PRAGMA incremental_vacuum({max(int(pages), _FEWEST_PAGES_PER_RECLAIM)})"
        )
        if 0 < self.value("PRAGMA freelist_count") < before:
            return True
        self.rows(f"PRAGMA wal_checkpoint({'TRUNCATE' if thorough else 'PASSIVE'})")
        return False

    def rewrite(self) -> None:
        # secure_delete is not enough: it misses the copies that remain when rows move between pages.
        self._check_file()
        self._need_room(self._used_pages() * self.value("PRAGMA page_size"))
        self.execute("PRAGMA temp_store = FILE")
        self.execute("VACUUM")

    def empty_log(self) -> None:
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise _Refusal(_LOCKED)

    def size_bytes(self) -> int:
        size = 0
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                size += os.stat(f"{self._path}{suffix}").st_size
        return size
