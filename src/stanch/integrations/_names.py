"""Names and messages that the integrations write to the execution log."""

ABANDONED = "It was never finished."

# The log refuses names over 1,000 bytes. A character takes up to 4 bytes, or 10 if it is escaped.
_LONGEST_CHARS, _LONGEST_UNUSUAL_CHARS = 200, 90


def short_name(name: object) -> str:
    """Cut a name that a framework or a model chose, so that the log never refuses it."""
    text = str(name)[:_LONGEST_CHARS]
    return text if text.isprintable() else text[:_LONGEST_UNUSUAL_CHARS]
