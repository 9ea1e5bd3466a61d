"""Turn a path, address or pool from the user into an engine, and refuse mistyped addresses."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .._errors import StoreError
from .engine import Engine
from .sqlite import SQLite

if TYPE_CHECKING:
    from psycopg_pool import ConnectionPool

Location: TypeAlias = "str | os.PathLike[str] | ConnectionPool[Any]"

_URL = re.compile(r"\s*([a-z][a-z0-9]*)(?:\+\w+)?://(.*?)\s*", re.IGNORECASE | re.DOTALL)
_KEYWORDS = re.compile(r"\s*(host|dbname|user|password|service)=|.*\bpassword\s*=", re.IGNORECASE)
# Matches an address in quotes, behind a prefix such as jdbc:, or with its slashes merged by Path.
_GARBLED_URL = re.compile(r"://|\bpostgres(ql)?(\+\w+)?:|:/[^/]*:[^/]*@", re.IGNORECASE)


def engine_for(location: Location, *, create: bool) -> Engine:
    if not isinstance(location, str | bytes | os.PathLike):
        pools = sys.modules.get("psycopg_pool")  # no pool can exist before this is imported
        if pools and isinstance(location, pools.ConnectionPool):
            return _postgres(location)
        raise TypeError(
            "A store's location is a path, a postgresql:// address or a psycopg_pool.ConnectionPool, "
            f"not {type(location).__name__}. The store's async methods use a sync pool too."
        )
    text = os.fsdecode(location)
    if url := _URL.fullmatch(text):
        scheme, rest = url[1].lower(), url[2]
        if scheme in ("postgres", "postgresql"):
            return _postgres(f"postgresql://{rest}")
        if scheme != "sqlite":
            raise StoreError(
                f"A store cannot live at a {scheme}:// address. "
                "Give the path of a SQLite file, or a postgresql:// address."
            )
        text = rest.removeprefix("/")  # as in SQLAlchemy, an absolute path has a fourth slash
    if _GARBLED_URL.search(text):
        raise StoreError(
            "That looks like an address, and no file is made of it. Give it as a string that "
            "starts with postgresql://, with no quotes inside it, and not as a Path."
        )
    if _KEYWORDS.match(text):
        raise StoreError("Write PostgreSQL's settings as postgresql://user@host:5432/database.")
    if text.strip() in ("", ":memory:") or "\0" in text:
        raise StoreError(
            f"{text!r} is not a file, and a store keeps its data out of memory. "
            "Give a path such as agent.db, or a postgresql:// address."
        )
    return SQLite(Path(os.path.expanduser(text)), create=create)


def _postgres(location: "str | ConnectionPool[Any]") -> Engine:
    try:
        from .postgres import Postgres
        from .postgres_sources import Address, UsersPool
    except ImportError as error:
        raise StoreError(
            "A PostgreSQL store needs psycopg 3. Run: pip install 'psycopg[binary]>=3.2'"
        ) from error
    return Postgres(Address(location) if isinstance(location, str) else UsersPool(location))
