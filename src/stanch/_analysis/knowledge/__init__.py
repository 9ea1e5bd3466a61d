"""What is known about particular libraries. Each bundled TOML file explains its format."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple


class Entry(NamedTuple):
    name: str
    text: str
    uses_store: bool
    patterns: dict[str, str]

    def matches(self, names: dict[str, list[str]]) -> bool:
        """Whether each pattern is found in one of the names that are given under its key."""
        return all(
            any(re.search(pattern, name) for name in names.get(key, ()))
            for key, pattern in self.patterns.items()
        )


@cache
def known_entries(table: str) -> list[Entry]:
    return [
        Entry(each.pop("name", ""), each.pop("text"), each.pop("uses_store", False), each)
        for each in _read("known_holders.toml")[table]
    ]


def entry_limit(module: str, name: str) -> int:
    """Return the most entries that a library lets its global have, or 0 if no limit is known."""
    known = (it for it in _limits("container") if (it["module"], it["name"]) == (module, name))
    return next((each["entries"] for each in known), 0)


def page_cache_bytes(owner: str, library: str) -> int:
    """Return how much of each open file is cached for an object of the class `owner`, or 0."""
    known = (
        each
        for each in _limits("page_cache")
        if re.search(each["owner"], owner) or re.search(each["library"], library)
    )
    return next((each["bytes_per_file"] for each in known), 0)


@cache
def _limits(table: str) -> list[dict[str, Any]]:
    return _read("known_limits.toml")[table]


def _read(name: str) -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))
