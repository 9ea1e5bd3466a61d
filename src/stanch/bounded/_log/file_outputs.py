"""Find the objects that describe files, as workflow engines put them in outputs.

A file has a string `id`, `name` and `key`. It also has a numeric `size` or a string `url`, or else
sits in a list named `files` or `attachments`.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import repeat
from typing import Any

_LISTS_OF_FILES = ("files", "attachments")


def files_in(outputs: Iterable[object]) -> Iterator[dict[str, Any]]:
    """Yield the first file with each id. Seen ids go in a temporary file, as there may be many."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("CREATE TABLE seen (id BLOB PRIMARY KEY) WITHOUT ROWID")
        for output in outputs:
            for file in _search(output):
                key = file["id"].encode(errors="surrogatepass")
                if seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", (key,)).rowcount:
                    yield file


def _search(output: object) -> Iterator[dict[str, Any]]:
    """Yield the files in `output`. `is_listed` marks the contents of `files` or `attachments`."""
    stack: list[Iterator[tuple[object, bool]]] = [iter([(output, False)])]
    visited = set()
    while stack:
        for value, is_listed in stack[-1]:
            if not isinstance(value, dict | list | tuple) or (id(value), is_listed) in visited:
                continue
            visited.add((id(value), is_listed))
            if isinstance(value, dict):
                if _is_file(value, is_listed):
                    yield value
                stack.append((part, key in _LISTS_OF_FILES) for key, part in value.items())
            else:
                stack.append(zip(value, repeat(is_listed)))
            break
        else:
            stack.pop()


def _is_file(value: dict[Any, Any], is_listed: bool) -> bool:
    return all(isinstance(value.get(field), str) for field in ("id", "name", "key")) and (
        is_listed or type(value.get("size")) in (int, float) or isinstance(value.get("url"), str)
    )
