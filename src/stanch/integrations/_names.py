"""What the integrations that write to the log call things."""

ABANDONED = "It was never finished."

# The log takes 1,000 bytes of a name, and a character takes four, or ten where it is escaped.
_LONGEST_CHARS, _LONGEST_UNUSUAL_CHARS = 200, 90


def short_name(name: object) -> str:
    """A name that a framework or a model chose must not cost the caller its entry or its result."""
    text = str(name)[:_LONGEST_CHARS]
    return text if text.isprintable() else text[:_LONGEST_UNUSUAL_CHARS]
