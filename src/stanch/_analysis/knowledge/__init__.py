"""What is known about particular libraries. The bundled known_holders.toml explains its format."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Entry(NamedTuple):
    text: str
    uses_store: bool
    patterns: dict[str, str]

    def matches(self, names: dict[str, list[str]]) -> bool:
        """Whether each pattern is found in one of the names that are given under its key."""
        return all(
            any(re.search(pattern, name) for name in names[key])
            for key, pattern in self.patterns.items()
        )


@cache
def known_entries(table: str) -> list[Entry]:
    text = files(__package__).joinpath("known_holders.toml").read_text(encoding="utf-8")
    return [
        Entry(each.pop("text"), each.pop("uses_store", False), each)
        for each in tomllib.loads(text)[table]
    ]
