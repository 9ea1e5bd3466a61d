"""Parse a share of one CPU core, as people type it."""

import re

from .errors import UsageError


def parse_share(text: str) -> float:
    """Turn `1%` into 0.01. The `%` is required, since a bare 1 could mean the whole core."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%", text.strip(), re.ASCII)
    if match is None or not 0 < float(match[1]) <= 100:
        raise UsageError(
            f"{text!r} is not a share of a core. Write it like 1% or 0.5%, up to 100%."
        )
    return float(match[1]) / 100
