"""Names, keys and messages that the integrations write to the execution log."""

from contextlib import suppress

from ..bounded._log.execution import Execution

ABANDONED = "It was never finished."

# The log refuses names over 1,000 bytes. A character takes up to 4 bytes, or 10 if it is escaped.
_LONGEST_CHARS, _LONGEST_UNUSUAL_CHARS = 200, 90


def tag(run: Execution, key: object) -> None:
    """Tag a run with a framework's id, if there is one. No other part can store one that is too long."""
    if key is not None:
        with suppress(ValueError):
            run.tag(key if isinstance(key, str) else str(key))


def short_name(name: object) -> str:
    """Cut a name that a framework or a model chose, so that the log never refuses it."""
    text = str(name)[:_LONGEST_CHARS]
    return text if text.isprintable() else text[:_LONGEST_UNUSUAL_CHARS]
