"""A line of code, as a report names it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str
    code: str | None = None
